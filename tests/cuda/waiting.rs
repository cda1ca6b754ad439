//! Work that waits for other work, or for the host, gets what it waits for.

use crate::{BUILDS, built, runs_as_plain};

#[test]
fn every_wait_is_answered() {
    for flags in BUILDS {
        let Some(folder) = built(&["queues.cu"], flags) else { return };
        for way in ["each_other", "host", "value", "many_streams", "full_grid"] {
            runs_as_plain(&folder, &format!("./app {way}")).lacks("not recorded");
        }
    }
}
