//! What every backend shares about launches: their numbers, their order in time, the allocations that they use, which of them are recorded and why
//! the others are not. Each process has one [`Ledger`], which its [`Sink`](crate::Sink) owns.

mod allocations;
mod budget;
mod excuse;
mod gap;
mod host;
mod ledger;
mod listing;
mod order;
mod pending;

pub use allocations::Allocations;
pub use budget::Share;
pub use excuse::Excuse;
pub use gap::Gap;
pub use host::{DeviceMemory, HandedBack, HostLink};
pub use ledger::{Ledger, Ticket};
pub use listing::Listing;
pub use order::{Past, Waiting, WorkOrder};
