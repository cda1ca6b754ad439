break twice(double)
break twice(const shapes::Square &, unsigned long)
break Derived::sum() const
run
continue
continue
print member
print Base::member
print made
print this->made
print FAST + 0
print Base::FAST + 0
print main::square
print main::square.side + 1
print &main::square == &main::square
up
print derived.made
print sizeof(shapes::Square)
print *(shapes::Square *) &square
print shapes::Kind::Square
print shapes::hidden
set print array on
set print array off
print *&square.side@2
print $_hit_bpnum
print diamond.shared
print right->shared
print (Root) diamond
print *(Root *) right
print (char *) (Root *) &diamond - (char *) &diamond
print (Root *) (Diamond *) 0
set print object on
print right
print/d (*right).right
print ((Right *) 0)
set print object off
print right
with print pretty -- print square
print square
find /w &square, +sizeof(square), 9
print $numfound
find /b &letters[0], &letters[7], 'a', 'b'
find /1 letters, +8, (char) 'a'
find letters, +sizeof(letters), "cab"
find /g letters, +8, 5
print derived.mode
ptype/o Holes
ptype/o Holes::Inner
break least<unsigned long>
continue
print a
break twice(char *, ...)
continue
