//! What the terminal UI draws, cell by cell.

use gtrace_commands::Interpreter;
use gtrace_engine::session::Session;
use gtrace_format::Trace;
use gtrace_terminal::Startup;
use gtrace_terminal::tui::Screen;
use ratatui::buffer::{Buffer, Cell};
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::Modifier;

use crate::support::{fixture, line_of};

fn open(trace: &str, commands: &[&str]) -> Screen {
    let session = Session::new(Trace::open(&fixture(&format!("traces/{trace}.gt"))).unwrap()).unwrap();
    let mut screen = Screen::new(Interpreter::new(session));
    screen.start(&commands.iter().map(|command| Startup::Command((*command).to_owned())).collect::<Vec<_>>());
    screen.press(KeyCode::Esc.into());
    screen
}

/// Presses keys, drawing after each, and gives the rows of the last screen.
fn press(screen: &mut Screen, keys: &str) -> Vec<Vec<Cell>> {
    let mut buffer = Buffer::empty(Rect::new(0, 0, 220, 48));
    screen.draw(&mut buffer);
    for key in keys.chars() {
        screen.press(KeyCode::Char(key).into());
        buffer.reset();
        screen.draw(&mut buffer);
    }
    buffer.content.chunks(220).map(<[Cell]>::to_vec).collect()
}

fn at(mark: &str) -> Screen {
    open("editor/collatz", &[&format!("tbreak {} thread 1.3", line_of("programs/editor/collatz.cu", mark)), "run"])
}

#[test]
fn only_the_values_that_a_step_changed_are_marked() {
    let marked = |rows: Vec<Vec<Cell>>| {
        // The pane of locals is above the threads, whose selected lane is underlined too.
        let cells = rows.iter().take_while(|row| row[2].symbol() != "T").flatten();
        let text: String =
            cells.map(|cell| if cell.modifier.contains(Modifier::UNDERLINED) { cell.symbol() } else { " " }).collect();
        text.split_whitespace().map(|number| number.parse().unwrap()).collect::<Vec<u32>>()
    };
    let mut screen = at("call");
    // Lane 14 starts from 1, and never enters the loop.
    let starts = (64..96).map(|item| item % 26 + 1).filter(|start| *start != 1);
    let followed: Vec<_> = starts.map(|start| if start % 2 == 0 { start / 2 } else { 3 * start + 1 }).collect();
    assert_eq!(marked(press(&mut screen, "n")), followed);
    screen.press(KeyCode::Right.into());
    assert_eq!(marked(press(&mut screen, "")), followed);
    assert_eq!(marked(press(&mut screen, "nn")), [1; 31]);
    assert_eq!(marked(press(&mut screen, "N")), [0; 31]);
}

#[test]
fn the_picture_shows_the_lanes_that_run_at_the_present() {
    let rows = press(&mut at("odd"), &"+".repeat(16));
    let column = rows[17].iter().position(|cell| cell.symbol() == "▲").unwrap();
    // Even lanes have odd values. Each cell holds an even lane above an odd one, and the present is white if lit.
    let lit: Vec<_> = rows[1..17].iter().map(|row| row[column].symbol() == "▀").collect();
    assert_eq!(lit, (0..16).map(|pair| pair != 7).collect::<Vec<_>>());
    assert_eq!(rows[1][column].fg, ratatui::style::Color::White);
}

#[test]
fn a_small_block_s_place_follows_its_last_lane() {
    let rows = press(&mut open("cuda/features", &["thread 9.1"]), "");
    let text: String = rows.iter().flatten().map(Cell::symbol).collect();
    assert!(text.contains("(0,0,0) ■■■■■■■■ features.cu:"), "{text}");
}

#[test]
fn a_trace_with_no_thread_opens_at_the_launch_that_went_wrong() {
    let mut screen = open("answers/train", &[]);
    let text: String = press(&mut screen, "nb[a").iter().flatten().map(Cell::symbol).collect();
    assert!(text.contains("Source: train.py:14") && text.contains("holds no recorded thread"), "{text}");
}

#[test]
fn any_keys_at_any_size_draw_and_never_fail() {
    let mut random = fastrand::Rng::with_seed(9);
    let codes =
        [KeyCode::Left, KeyCode::Right, KeyCode::Up, KeyCode::Down, KeyCode::Tab, KeyCode::PageUp, KeyCode::PageDown];
    let keys: Vec<_> = "nnnNssSiIfFcCabudgGz[]+-?".chars().map(KeyCode::Char).chain(codes).collect();
    for trace in ["editor/collatz", "editor/optimised", "cuda/hang", "cuda/features", "format/cpu"] {
        let mut screen = open(trace, &[]);
        for _ in 0..300 {
            screen.press(keys[random.usize(..keys.len())].into());
            let mut buffer = Buffer::empty(Rect::new(0, 0, random.u16(30..160), random.u16(12..70)));
            screen.draw(&mut buffer);
            let text: String = buffer.content.iter().map(Cell::symbol).collect();
            assert!(text.contains(" thread ") || text.starts_with("Needs") || buffer.area.width < 60, "{text}");
        }
    }
}

#[test]
fn a_triton_kernels_variables_belong_to_the_block() {
    let line = line_of("programs/cuda/triton_product.py", "store");
    let rows = press(&mut open("triton/product", &[&format!("tbreak triton_product.py:{line}"), "run"]), "");
    let lines: Vec<String> = rows.iter().map(|row| row.iter().map(Cell::symbol).collect()).collect();
    for pattern in [r"\bacc +\[\[14, 14, 14, ", r"\brows +\[128, 129, ", r"^ K +112 +$"] {
        let pattern = regex::Regex::new(pattern).unwrap();
        assert!(lines.iter().any(|line| pattern.is_match(line)), "{pattern}\n{}", lines.join("\n"));
    }
}
