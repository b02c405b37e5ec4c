//! Arithmetic on times.

use std::time::Duration;

use jiff::Timestamp;

/// Saturating arithmetic. Timestamps come from clouds and files, and clocks jump, so the
/// operators that panic on overflow or go negative are never right here.
pub trait TimestampExt {
    fn plus(self, duration: Duration) -> Self;
    fn minus(self, duration: Duration) -> Self;
    /// How long after `earlier` this is; zero if it is not.
    fn after(self, earlier: Self) -> Duration;
}

impl TimestampExt for Timestamp {
    fn plus(self, duration: Duration) -> Self {
        self.checked_add(duration).unwrap_or(Self::MAX)
    }

    fn minus(self, duration: Duration) -> Self {
        self.checked_sub(duration).unwrap_or(Self::MIN)
    }

    fn after(self, earlier: Self) -> Duration {
        self.duration_since(earlier).try_into().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub initial: Duration,
    pub max: Duration,
}

impl Timing {
    /// Doubles with each episode after the first.
    pub fn delay(self, episode: u32) -> Duration {
        let factor = 2_u32.saturating_pow(episode.saturating_sub(1));
        self.initial.saturating_mul(factor).min(self.max)
    }
}
