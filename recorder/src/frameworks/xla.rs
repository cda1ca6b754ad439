//! Reads what XLA, which runs JAX's programs, says of a thunk: one instruction of HLO, and the kernels that carry it out.

use gtrace_format::model::HostFrame;

use super::causes::Manner;

/// The opcodes that only fill, pick or rearrange elements.
const MOVING: &str = "bitcast broadcast concatenate constant copy dynamic-slice dynamic-update-slice gather \
    get-tuple-element iota pad parameter reshape reverse select slice transpose tuple";

/// An array's type, as in `f32[8,128]{1,0}`.
#[derive(Debug, PartialEq, Eq)]
pub struct Shape<'a> {
    pub element: &'a str,
    /// The length of each dimension, and its stride in elements.
    pub dimensions: Vec<(u64, u64)>,
}

/// One line of HLO: `NAME = SHAPES OPCODE(OPERANDS), ATTRIBUTES`.
#[derive(Default)]
pub struct Instruction<'a> {
    name: &'a str,
    shapes: &'a str,
    opcode: &'a str,
    /// What follows the opcode's opening parenthesis.
    rest: &'a str,
}

fn numbers(list: &str) -> Option<Vec<u64>> {
    list.split(',').filter(|number| !number.is_empty()).map(|number| number.parse().ok()).collect()
}

/// The shape that ends with `[DIMENSIONS]{LAYOUT}`, given the text before and after its opening bracket.
fn shape<'a>(before: &'a str, after: &str) -> Option<Shape<'a>> {
    let (lengths, rest) = after.split_once(']')?;
    let lengths = numbers(lengths)?;
    let minor_to_major = match rest.strip_prefix('{') {
        Some(layout) => numbers(layout.split(['}', ':']).next()?)?,
        None => (0..lengths.len() as u64).rev().collect(),
    };
    let (mut dimensions, mut stride) = (vec![(0, 0); lengths.len()], 1u64);
    for axis in minor_to_major {
        let length = *lengths.get(axis as usize)?;
        dimensions[axis as usize] = (length, stride);
        stride = stride.checked_mul(length)?;
    }
    Some(Shape { element: before.rsplit(|letter: char| !letter.is_ascii_alphanumeric()).next()?, dimensions })
}

/// The arrays in a shape, a tuple or a list of shapes. `None` if one cannot be read, since the rest would be misplaced.
fn shapes(text: &str) -> Option<Vec<Shape<'_>>> {
    text.match_indices('[').map(|(at, _)| shape(&text[..at], &text[at + 1..])).collect()
}

impl<'a> Instruction<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (name, definition) = line.trim_start().trim_start_matches("ROOT ").split_once(" = ")?;
        let end_of_shapes =
            if definition.starts_with('(') { definition.find(") ")? + 1 } else { definition.find(' ')? };
        let (opcode, rest) = definition[end_of_shapes + 1..].split_once('(')?;
        Some(Self { name: name.trim_start_matches('%'), shapes: &definition[..end_of_shapes], opcode, rest })
    }

    fn attribute(&self, start: &str, end: &str) -> Option<&'a str> {
        Some(self.rest.split_once(start)?.1.split_once(end)?.0)
    }

    /// The JAX primitive that it came from, or else its own name.
    fn primitive(&self) -> &'a str {
        self.attribute("op_name=\"", "\"").and_then(|path| path.rsplit('/').next()).unwrap_or(self.name)
    }

    pub fn name(&self) -> &'a str {
        if self.opcode == "custom-call" { self.primitive() } else { self.name }
    }

    /// Whether XLA generated its kernel from the fused computation. Other fusions call a library.
    fn is_generated(&self) -> bool {
        self.opcode == "fusion" && (!self.rest.contains("kind=kCustom") || self.rest.contains("\"kind\":\"__triton"))
    }

    /// The operands, if they are known to be the first arguments of the kernel. `called` is the HLO that it calls.
    fn operands(&self, called: &'a str) -> Option<Vec<Shape<'a>>> {
        if self.attribute("custom_call_target=\"", "\"").is_some_and(|target| target.contains("triton")) {
            let listed = self.rest.split_once("operand_layout_constraints={")?.1;
            return shapes(listed.split_once("}}").map_or("", |(shapes, _)| shapes));
        }
        let parameters = called.lines().filter_map(Self::parse).filter(|it| it.opcode == "parameter");
        let numbered = |it: Self| Some((it.rest.split_once(')')?.0.parse::<usize>().ok()?, shapes(it.shapes)?));
        let mut numbered: Vec<_> = parameters.map(numbered).collect::<Option<_>>().filter(|_| self.is_generated())?;
        numbered.sort_by_key(|(number, _)| *number);
        Some(numbered.into_iter().flat_map(|(_, shapes)| shapes).collect())
    }

    /// The operands and the results, if the kernel takes them as its arguments in that order.
    pub fn arguments(&self, called: &'a str) -> Option<[Vec<Shape<'a>>; 2]> {
        Some([self.operands(called)?, shapes(self.shapes)?])
    }

    pub fn manner(&self, called: &str) -> Manner {
        let has_floats = |it: &Instruction| it.shapes.contains(['f', 'c']);
        let with_floats = called.lines().filter_map(Instruction::parse).filter(has_floats);
        let computing: Vec<_> = with_floats.filter(|it| !MOVING.split(' ').any(|moving| moving == it.opcode)).collect();
        if !self.is_generated() {
            Manner::Unknown
        } else if computing.is_empty() {
            Manner::Moves
        } else if computing.iter().all(|it| it.opcode == "convert") {
            Manner::Converts
        } else {
            Manner::Fused
        }
    }

    /// Each of its operations, with its stack.
    ///
    /// `tree` has a line for each frame, after as many dashes as the frame is deep. `common` has the frames above those.
    pub fn operations(&self, common: &str, tree: &str) -> Vec<Operation> {
        let common: Vec<_> = common.lines().filter_map(frame).map(|(frame, _)| frame).collect();
        let indented = |line: &str| {
            let (dashes, text) = line.split_once(' ')?;
            Some((dashes.len(), frame(text)?))
        };
        let (mut frames, mut path, mut found) = (tree.lines().filter_map(indented).peekable(), Vec::new(), Vec::new());
        while let Some((depth, (frame, name))) = frames.next() {
            path.truncate(depth.saturating_sub(1));
            path.push(frame);
            if frames.peek().is_none_or(|(next, _)| *next <= depth) {
                let name = if name.is_empty() { self.primitive().to_owned() } else { name };
                found.push(Operation { name, stack: [&common[..], &path].concat() });
            }
        }
        found
    }
}

/// One of JAX's primitives, and where the program applied it.
pub struct Operation {
    pub name: String,
    /// Outermost first.
    pub stack: Vec<HostFrame>,
}

impl Operation {
    /// The operation at the innermost of the user's lines.
    ///
    /// XLA appends the stack of what it inlines to that of the call, so frames come again. If they come with other lines,
    /// they are those of an earlier call, whose code JAX has reused.
    pub fn own_line(self, is_own: impl Fn(&str) -> bool) -> Option<HostFrame> {
        let own: Vec<_> = self.stack.into_iter().filter(|frame| is_own(&frame.file)).collect();
        let (mut kept, mut rest) = (Vec::<&HostFrame>::new(), &own[..]);
        while let Some(next) = rest.first() {
            match kept.iter().position(|frame| (&frame.file, &frame.function) == (&next.file, &next.function)) {
                None => kept.extend(rest.split_off_first()),
                Some(start) if rest.iter().take(kept.len() - start).eq(kept[start..].iter().copied()) => {
                    rest = &rest[kept.len() - start..];
                }
                Some(_) => break,
            }
        }
        Some(HostFrame { function: self.name, is_own: true, ..(*kept.last()?).clone() })
    }
}

/// Reads `FILE:LINE[:COLUMN][FUNCTION] OPERATION`. Gives the frame, and the last part of the operation if there is one.
fn frame(text: &str) -> Option<(HostFrame, String)> {
    let starts_line = |(at, _): &(usize, &str)| text[at + 1..].starts_with(|letter: char| letter.is_ascii_digit());
    let (file, rest) = text.split_at(text.match_indices(':').find(starts_line)?.0);
    let line = rest[1..].split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?;
    let (place, path) = rest.split_once(' ').unwrap_or((rest, ""));
    let unescaped = |text: &str| text.replace("&lt;", "<").replace("&gt;", ">");
    let function = unescaped(place.split(['[', ']']).nth(1).unwrap_or_default());
    Some((HostFrame { function, file: unescaped(file), line, is_own: false }, unescaped(path.rsplit('/').next()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUSION: &str = "loop_fusion.1 = (f32[8,4]{0,1}, pred[]) fusion(a, b), kind=kLoop, calls=fused, \
        metadata={op_name=\"jit(step)/jvp()/mul\" stack_frame_id=3}";
    const CALLED: &str = "\nfused {\n  second = s32[3]{0} parameter(1)\n  first = bf16[2,5]{1,0} parameter(0)\n  \
        wide = f32[2,5]{1,0} convert(first)\n  sum = s32[3]{0} add(second, second)\n  \
        ROOT both = (f32[8,4]{0,1}, pred[]) tuple(wide, sum)\n} // fused";

    fn array(element: &'static str, dimensions: &[(u64, u64)]) -> Shape<'static> {
        Shape { element, dimensions: dimensions.to_vec() }
    }

    #[test]
    fn a_fusions_arguments_are_its_parameters_and_then_its_results() {
        let [operands, results] = Instruction::parse(FUSION).unwrap().arguments(CALLED).unwrap();
        assert_eq!(operands, [array("bf16", &[(2, 5), (5, 1)]), array("s32", &[(3, 1)])]);
        assert_eq!(results, [array("f32", &[(8, 1), (4, 8)]), array("pred", &[])]);
    }

    #[test]
    fn a_librarys_arguments_and_shapes_that_vary_are_not_guessed() {
        let product = "call.2 = (f32[4,4]{1,0}, s8[64]{0}) custom-call(a, b), custom_call_target=\"__cublas$gemm\"";
        for line in [product, &FUSION.replace("kLoop", "kCustom"), &FUSION.replace("[8,4]", "[<=8,4]")] {
            assert_eq!(Instruction::parse(line).unwrap().arguments(CALLED), None);
        }
    }

    #[test]
    fn only_arithmetic_on_floats_can_make_a_nan() {
        let manner = |opcode| Instruction::parse(FUSION).unwrap().manner(&CALLED.replace("convert", opcode));
        assert_eq!(["copy", "convert", "log"].map(manner), [Manner::Moves, Manner::Converts, Manner::Fused]);
    }

    fn own_lines(tree: &str) -> Vec<String> {
        let operations = Instruction::parse(FUSION).unwrap().operations("\n/main.py:3:0[&lt;module&gt;]\n", tree);
        let lines = operations.into_iter().filter_map(|operation| operation.own_line(|file| file != "/lib.py"));
        lines.map(|frame| format!("{} {}:{}", frame.function, frame.file, frame.line)).collect()
    }

    #[test]
    fn each_leaf_of_the_tree_is_an_operation() {
        let tree = "\n- /a b.py:7:4[step]\n-- /lib.py:20:1[&lt;lambda&gt;] jit(norm)/sqrt\n- /a b.py:9:2[step]\n- /lib.py:1[f] log\n";
        assert_eq!(own_lines(tree), ["sqrt /a b.py:7", "mul /a b.py:9", "log /main.py:3"]);
    }

    #[test]
    fn an_inlined_stack_counts_only_if_it_goes_on_from_the_call() {
        let tree =
            "- /a.py:7[step]\n-- /a.py:7[step]\n--- /a.py:2[body] tanh\n- /a.py:9[step]\n-- /a.py:8[step] sqrt\n";
        assert_eq!(own_lines(tree), ["tanh /a.py:2", "sqrt /a.py:9"]);
    }
}
