//! How a group's spot has behaved over the last days.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const HALF_LIFE: Duration = Duration::from_hours(48);
/// A rate that is expected beforehand weighs as much as this much evidence.
const PRIOR_HOURS: f64 = 10.0;
const PRIOR_RAISES: f64 = 3.0;

/// Counts in which each event fades with its age.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub machine_hours: f64,
    /// Machines that the cloud took back.
    pub lost: f64,
    /// Raises that were filled, and those that failed for lack of capacity.
    pub filled: f64,
    pub refused: f64,
}

impl History {
    /// So many spot machines have run for this long.
    pub fn pass(&mut self, machines: f64, time: Duration) {
        *self = self.times(0.5_f64.powf(time.div_duration_f64(HALF_LIFE)));
        self.machine_hours += machines * time.as_secs_f64() / 3600.0;
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            machine_hours: self.machine_hours * factor,
            lost: self.lost * factor,
            filled: self.filled * factor,
            refused: self.refused * factor,
        }
    }

    /// How much there is to go by.
    pub fn weight(self) -> f64 {
        self.machine_hours + self.lost + self.filled + self.refused
    }

    /// Per machine-hour. While there is little to go by, it is near `prior`.
    pub fn loss_rate(self, prior: f64) -> f64 {
        (self.lost + prior * PRIOR_HOURS) / (self.machine_hours + PRIOR_HOURS)
    }

    /// The share of raises that failed, drawn towards `prior` in the same way.
    pub fn refusal_rate(self, prior: f64) -> f64 {
        (self.refused + prior * PRIOR_RAISES) / (self.refused + self.filled + PRIOR_RAISES)
    }
}

impl AddAssign for History {
    fn add_assign(&mut self, other: Self) {
        self.machine_hours += other.machine_hours;
        self.lost += other.lost;
        self.filled += other.filled;
        self.refused += other.refused;
    }
}
