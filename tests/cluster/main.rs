//! The built binary on a real etcd and kube-apiserver. They are found on `PATH`, so every test here
//! is ignored unless asked for; `.ci/run` installs them and asks.

#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

mod arrival;
mod chart;
mod decay;
mod deploy;
mod eks;
mod fleet;
mod gitops;
mod harm;
mod image;
mod inference;
mod journey;
mod machines;
mod notice;
mod publishing;
mod rebalance;
mod stage;
mod tuning;
mod upgrade;
mod wholeness;
mod withdrawal;
