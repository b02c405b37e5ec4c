//! A simulated cloud and cluster ([`World`]), and the one model of cluster-autoscaler
//! ([`Autoscaler`]). Both are told the time, so they run on a real clock or a virtual one.

mod autoscaler;
mod cloud;
mod world;

pub use autoscaler::{Autoscaler, Habits};
pub use world::{Actor, Delays, Event, Group, World};

#[cfg(test)]
mod rehearsal;
