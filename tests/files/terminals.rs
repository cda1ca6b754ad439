//! Terminals that state no size, as those of containers and batch systems do, or a tiny one.

use crate::job;
use crate::support::pty::Pty;

#[test]
fn a_terminal_of_any_size_works() {
    let folder = job();
    for (rows, columns) in [(0, 0), (24, 0), (0, 80), (1, 1)] {
        let start =
            |command: &str| Pty::start(&folder, rows, &format!("sh -c 'stty cols {columns}; exec gtrace {command}'"));
        assert_eq!(start("record ./app churn 20").expect("next: ").status(), Some(0));
        assert_eq!(start("check").expect("No findings").status(), Some(0));

        let (mut prompt, ready) = (start("replay -ex \"set pagination off\""), r"\x1b\[\?2004h");
        prompt
            .expect(ready)
            .press("print 6 * 7\r")
            .expect("= 42")
            .expect(ready)
            .press("info b\t\t")
            .expect("breakpoints|More");
        assert_eq!(prompt.press("q\x15quit 3\r").status(), Some(3), "{rows}x{columns}");

        let mut screen = start("replay --tui");
        screen.expect(if columns == 1 { "N" } else { "Locals" });
        assert_eq!(screen.press("quit 3\r").status(), Some(3), "{rows}x{columns}");
    }
}
