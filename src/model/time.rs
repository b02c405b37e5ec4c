use std::time::Duration;

use jiff::Timestamp;

/// Saturating arithmetic. Timestamps come from clouds and files, and clocks jump, so the
/// operators that panic on overflow or go negative are never right here.
pub trait Moment {
    fn plus(self, duration: Duration) -> Self;
    fn minus(self, duration: Duration) -> Self;
    /// How long after `earlier` this is; zero if it is not.
    fn after(self, earlier: Self) -> Duration;
}

impl Moment for Timestamp {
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
