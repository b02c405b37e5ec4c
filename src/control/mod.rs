//! The loops that call the cloud. Each runs until the process ends.

mod availability;
mod handover;
mod pace;
mod poller;
mod prices;

use std::time::Duration;

pub use poller::Poller;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intervals {
    pub groups: Duration,
    pub spot_prices: Duration,
}

impl Default for Intervals {
    fn default() -> Self {
        Self { groups: Duration::from_secs(15), spot_prices: Duration::from_mins(1) }
    }
}
