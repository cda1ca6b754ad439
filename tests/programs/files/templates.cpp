// Functions whose printed names are not regular expressions for themselves.
template <typename T> T twice(T value) { return value + value; }
int twice_over(int value) { return value; }

int main() { return twice(1.5) + twice_over(0) + twice(2) != 7; }
