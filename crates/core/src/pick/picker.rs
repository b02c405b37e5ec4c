//! What every decision rests on.

use jiff::Timestamp;

use crate::settings::Settings;
use crate::state::State;

/// The state and the settings at one moment.
#[derive(Clone, Copy)]
pub struct Picker<'a> {
    pub state: &'a State,
    pub settings: &'a Settings,
    pub now: Timestamp,
}
