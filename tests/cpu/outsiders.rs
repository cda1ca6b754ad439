//! Memory that something other than a recorded store has changed is never shown with its old value.

use crate::{NO_DIFFERENCE, compiled, place};

#[test]
fn what_an_outsider_wrote_is_right_or_unavailable() {
    let folder = compiled("outsiders.c", "");
    let ways = folder.ok("./app").text;
    assert_eq!(folder.ok("gtrace record ./app 2>log").text, ways);
    assert!(ways.lines().count() >= 18, "{ways}");
    let mut commands = vec!["break changed"];
    commands.extend(ways.lines().flat_map(|_| ["continue", "print *place == expected"]));
    commands[1] = "run";
    let replayed = folder.replay("trace.gt", &commands).text;
    let stops: Vec<_> = replayed.split("Breakpoint 1, ").skip(1).collect();
    assert_eq!(stops.len(), ways.lines().count(), "{replayed}");
    for (way, stop) in ways.lines().zip(stops) {
        assert!(
            stop.contains("= 1\n") || stop.contains("not available") || stop.contains("unavailable"),
            "{way}: {stop}"
        );
    }

    // None of this costs what is known of other memory.
    let end = format!("break {}", place("outsiders.c", "end"));
    folder.replay("trace.gt", &[&end, "run", "print untouched", "last untouched"]).shows(&["= 7$", "@untouched"]);
}

#[test]
fn an_instruction_uses_the_value_that_the_trace_has_for_its_load() {
    let folder = compiled("racing.c", "-O1");
    folder.ok("gtrace record --full ./app && gtrace verify").shows(&[NO_DIFFERENCE]);
}
