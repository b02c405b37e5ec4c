//! The flags and variables that make cluster-autoscaler (CA) quickest beside us. `generate` writes
//! them, and `doctor` names those that are missing.

use std::fmt;
use std::time::Duration;

use crate::doctor::{Check, Finding};
use crate::model::{CommandLine, HANDOVER_PART, Release, brief, parse_duration, sanitize};
use crate::settings::Mode;

const CHECK: Check = Check("tuning");
/// The first release that can ask us.
const OLDEST: Release = Release(24);

/// Something on CA's container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    /// With its dashes.
    Flag(&'static str),
    Variable(&'static str),
}

/// The value that we write, and which others do as well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    Switch(bool),
    AtLeast(u32),
    AtMost(u32),
    /// A flag spells these as `2s`, and a variable as `2`.
    AtMostSeconds(u32),
}

#[derive(Debug)]
pub struct Setting {
    pub knob: Knob,
    target: Target,
    /// What it is worth, as a clause.
    pub reason: &'static str,
    /// As `--cloud-provider` spells it.
    provider: &'static str,
    modes: &'static [Mode],
    /// CA exits on a flag that it doesn't have.
    since: Release,
    /// The releases in which CA does this unasked.
    is_default: fn(Release) -> bool,
}

const LIVE: &[Mode] = &[Mode::Pick, Mode::Handover];
const IN_PARTS: Knob = Knob::Flag("--max-nodes-per-scaleup");

static SETTINGS: [Setting; 10] = [
    Setting {
        knob: Knob::Flag("--frequent-loops-enabled"),
        target: Target::Switch(false),
        reason: "each dry group after the first then costs it 10 s and not 60",
        provider: "aws",
        modes: &[Mode::Pick],
        since: Release(30),
        is_default: |release| release.0 < 35,
    },
    Setting {
        knob: Knob::Flag("--frequent-loops-enabled"),
        target: Target::Switch(true),
        reason: "it then starts a loop as soon as a pod is unschedulable or a scale-up is done",
        provider: "aws",
        modes: &[Mode::Handover],
        since: Release(30),
        is_default: |release| release.0 >= 35,
    },
    Setting {
        knob: Knob::Flag("--scan-interval"),
        target: Target::AtMostSeconds(2),
        reason: "it then asks us about new and held pods up to 8 s sooner",
        provider: "aws",
        modes: &[Mode::Handover],
        since: OLDEST,
        is_default: |_| false,
    },
    Setting {
        knob: IN_PARTS,
        target: Target::AtMost(HANDOVER_PART),
        reason: "each part of a burst then gets its own pick, which packs it tighter and spreads it over pools",
        provider: "aws",
        // Without frequent loops, each part would cost a whole scan interval.
        modes: &[Mode::Handover],
        since: Release(30),
        is_default: |_| false,
    },
    Setting {
        knob: Knob::Flag("--kube-client-qps"),
        target: Target::AtLeast(100),
        reason: "at its default of 5 calls a second, each part of a burst takes most of a second",
        provider: "aws",
        modes: &[Mode::Handover],
        since: Release(30),
        is_default: |_| false,
    },
    Setting {
        knob: Knob::Flag("--kube-client-burst"),
        target: Target::AtLeast(200),
        reason: "its loops then follow each other without waiting for that limit",
        provider: "aws",
        modes: &[Mode::Handover],
        since: Release(30),
        is_default: |_| false,
    },
    Setting {
        knob: Knob::Variable("AZURE_ENABLE_FAST_DELETE_ON_FAILED_PROVISIONING"),
        target: Target::Switch(true),
        reason: "it then gives a failed machine up when it sees it, and not after 15 minutes",
        provider: "azure",
        modes: LIVE,
        // From 1.28 it did this unasked, until 1.30.4 and 1.31.2 brought the variable.
        since: Release(30),
        is_default: |_| false,
    },
    Setting {
        knob: Knob::Variable("AZURE_VMSS_VMS_CACHE_TTL"),
        target: Target::AtMostSeconds(5),
        reason: "it then sees a failed machine in its next loop, and not when the whole resize ends",
        provider: "azure",
        modes: LIVE,
        // An earlier release has the variable, but does nothing about a failed machine.
        since: Release(28),
        is_default: |_| false,
    },
    Setting {
        knob: Knob::Flag("--kube-client-qps"),
        target: Target::AtLeast(100),
        reason: "at its default of 5 calls a second, each loop and so each failover can take a minute",
        provider: "clusterapi",
        modes: LIVE,
        since: Release(27),
        is_default: |_| false,
    },
    Setting {
        knob: Knob::Flag("--kube-client-burst"),
        target: Target::AtLeast(200),
        reason: "each loop calls the API server many times for every group, all at once",
        provider: "clusterapi",
        modes: LIVE,
        since: Release(27),
        is_default: |_| false,
    },
];

impl Knob {
    pub fn name(self) -> &'static str {
        match self {
            Self::Flag(name) | Self::Variable(name) => name,
        }
    }
}

impl Setting {
    /// Those for the line's provider in this mode, whatever its release.
    pub fn all(line: &CommandLine, mode: Mode) -> impl Iterator<Item = &'static Self> {
        let provider = line.value("--cloud-provider");
        // An atomic ProvisioningRequest that needs more than one part would never be met.
        let allows_parts = line.switch("--enable-provisioning-requests") != Some(true);
        SETTINGS.iter().filter(move |setting| {
            provider == Some(setting.provider)
                && setting.modes.contains(&mode)
                && (allows_parts || setting.knob != IN_PARTS)
        })
    }

    /// An unknown release may be the oldest.
    pub fn exists_in(&self, release: Option<Release>) -> bool {
        release.unwrap_or(OLDEST).0 >= self.since.0
    }

    /// Whether this release has it, and doesn't do it unasked.
    pub fn is_needed_in(&self, release: Option<Release>) -> bool {
        self.exists_in(release) && !release.is_some_and(self.is_default)
    }

    pub fn value(&self) -> String {
        match (self.target, self.knob) {
            (Target::Switch(on), _) => on.to_string(),
            (Target::AtMostSeconds(seconds), Knob::Flag(_)) => format!("{seconds}s"),
            (
                Target::AtMostSeconds(number) | Target::AtLeast(number) | Target::AtMost(number),
                _,
            ) => number.to_string(),
        }
    }

    /// The value on this line, under any name that CA takes for it. Empty if it can't be read.
    pub fn given(&self, line: &CommandLine) -> Option<String> {
        match self.knob {
            Knob::Flag(flag) => {
                let underscored = format!("--{}", flag.trim_start_matches('-').replace('-', "_"));
                [flag, &underscored].into_iter().find_map(|flag| match self.target {
                    Target::Switch(_) => line.switch(flag).map(|on| on.to_string()),
                    _ => line.value(flag).map(str::to_owned),
                })
            }
            Knob::Variable(name) => {
                let alias = || line.variables.get(&format!("{name}_IN_SECONDS"));
                line.variables.get(name).or_else(alias).cloned()
            }
        }
    }

    /// Whether this value does at least as well as ours. `None` if it can't be read.
    pub fn is_met_by(&self, value: &str) -> Option<bool> {
        Some(match (self.target, self.knob) {
            (Target::Switch(on), _) => match &*value.to_lowercase() {
                "true" | "t" | "1" => on,
                "false" | "f" | "0" => !on,
                _ => return None,
            },
            (Target::AtLeast(least), _) => value.parse::<f64>().ok()? >= least.into(),
            (Target::AtMostSeconds(most), Knob::Flag(_)) => {
                parse_duration(value)? <= Duration::from_secs(most.into())
            }
            // CA takes zero to mean its default, or no limit.
            (Target::AtMostSeconds(most), Knob::Variable(_)) | (Target::AtMost(most), _) => {
                (1..=most).contains(&value.parse().ok()?)
            }
        })
    }

    fn finding(&self, line: &CommandLine, release: Option<Release>) -> Option<Finding> {
        let (name, reason) = (self.knob.name(), self.reason);
        let Some(value) = self.given(line) else {
            let fix = format!("give it {self}, as `generate --mode` does: {reason}");
            let missing = CHECK.warning(format!("cluster-autoscaler lacks {name}"), fix);
            return self.is_needed_in(release).then_some(missing);
        };
        let message = match self.is_met_by(&value) {
            Some(true) => return None,
            Some(false) => format!("cluster-autoscaler has {name}={}", sanitize(&value)),
            None => format!("cluster-autoscaler's {name} can't be read from its pod"),
        };
        Some(CHECK.warning(message, format!("set {self}: {reason}")))
    }
}

/// `--flag=value`, or `VARIABLE=value`.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.knob.name(), self.value())
    }
}

/// A warning for each setting that is missing, or does less well than ours.
pub fn findings(line: &CommandLine, release: Option<Release>, mode: Mode) -> Vec<Finding> {
    let settings = Setting::all(line, mode).filter(|setting| setting.exists_in(release));
    settings.filter_map(|setting| setting.finding(line, release)).collect()
}

/// CA waits `--max-node-provision-time` for a node whose failure it can't see, and then deletes the
/// machine. So the flag should be short, and yet outlast every boot.
pub fn provision_time(line: &CommandLine, longest_boot: Option<Duration>) -> Option<Finding> {
    const FLAG: &str = "--max-node-provision-time";
    const SHORTEST_MINUTES: u64 = 5;
    let boot = longest_boot?;
    let given = match line.value(FLAG) {
        Some(value) => parse_duration(value)?,
        None => line.flags().max_node_provision_time,
    };
    let minutes = boot.saturating_mul(3).as_secs().div_ceil(60).max(SHORTEST_MINUTES);
    let advised = Duration::from_secs(minutes.saturating_mul(60));
    let facts = format!("{FLAG} is {}, and the longest boot took {}", brief(given), brief(boot));
    // The band is wide, so that the advice doesn't change with every slower boot.
    Some(if given < boot.saturating_mul(2) {
        CHECK.warning(
            format!("{facts}: cluster-autoscaler may delete a machine that is only slow"),
            format!("set {FLAG}={minutes}m"),
        )
    } else if given >= advised.saturating_mul(2) {
        CHECK.warning(
            format!("{facts}: pods wait that flag out for a node that never comes"),
            format!("set {FLAG}={minutes}m, unless a group that we haven't seen boot is slower"),
        )
    } else {
        CHECK.ok(facts)
    })
}

#[cfg(test)]
mod tests;
