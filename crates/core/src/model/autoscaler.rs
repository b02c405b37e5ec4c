//! What we know of the cluster-autoscaler that calls us, and what follows from it.

use std::str::FromStr;
use std::time::Duration;

use super::{Balancing, Node, Taint, Timing, is_device};

/// Its default `--scale-down-utilization-threshold`: it leaves a node alone that is this full.
pub const UTILIZATION_THRESHOLD: f64 = 0.5;
/// The `--max-nodes-per-scaleup` for hand-over. In a model of mixed pods, parts of two or four both
/// left a dearer fleet.
pub const HANDOVER_PART: u32 = 3;
const STARTUP_TAINT_PREFIXES: [&str; 2] = [
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];
/// Its default `--expendable-pods-priority-cutoff`.
pub const EXPENDABLE_BELOW: i32 = -10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AutoscalerInfo {
    pub provider: Provider,
    /// The defaults, unless its command line has been read.
    pub flags: AutoscalerFlags,
    pub release: Option<Release>,
    /// `None` unless it is known to split a scale-up over similar groups.
    pub balancing: Option<Balancing>,
    /// It reads our ranking from a config map instead.
    pub never_asks: bool,
    /// Its command line has been read, and sets no limit or quota on the whole cluster.
    pub is_unlimited: bool,
    /// It keeps to `CapacityQuota`s, which a team may count on to the node. If our reply were lost
    /// after a launch, it would fill the quota beside our machine.
    pub has_quotas: bool,
    pub drain_rules: DrainRules,
    /// Beside the two prefixes that it always takes for start-up taints.
    pub startup_taints: Vec<String>,
    pub startup_taint_prefixes: Vec<String>,
}

/// The cloud beneath the nodes, whose error texts it passes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provider {
    Aws,
    Azure,
    Gcp,
    #[default]
    Other,
}

/// Which pods keep it from removing a node, and so keep us from draining one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrainRules {
    pub skips_local_storage: bool,
    pub skips_custom_controllers: bool,
    pub skips_system_pods: bool,
    pub min_replica_count: u32,
}

impl Default for DrainRules {
    fn default() -> Self {
        Self {
            skips_local_storage: true,
            skips_custom_controllers: true,
            skips_system_pods: true,
            min_replica_count: 0,
        }
    }
}

impl AutoscalerInfo {
    /// Whether this Ready node still has a taint that is to go once it has started.
    pub fn has_startup_taint(&self, node: &Node) -> bool {
        let prefixes =
            || self.startup_taint_prefixes.iter().map(String::as_str).chain(STARTUP_TAINT_PREFIXES);
        node.taints.iter().any(|Taint { key, .. }| {
            self.startup_taints.contains(key) || prefixes().any(|prefix| key.starts_with(prefix))
        })
    }

    /// Whether it has this cloud's label for GPUs, and no device plugin has offered any.
    pub fn awaits_gpus(&self, node: &Node) -> bool {
        let labels: &[&str] = match self.provider {
            Provider::Aws => &["k8s.amazonaws.com/accelerator"],
            Provider::Azure => &["kubernetes.azure.com/accelerator", "accelerator"],
            Provider::Gcp => &["cloud.google.com/gke-accelerator"],
            Provider::Other => &["k8s.amazonaws.com/accelerator", "cluster-api/accelerator"],
        };
        labels.iter().any(|label| node.label(label).is_some())
            && !node.allocatable.other.keys().any(|name| is_device(name))
    }

    /// Whether we may do more than rank. A release that we can't tell is taken to be recent.
    pub fn is_supported(&self) -> bool {
        self.release.is_none_or(Release::is_supported)
    }
}

/// Its pace, from which all our timings that wait for it follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AutoscalerFlags {
    pub scan_interval: Duration,
    /// A new pod or a scale-up starts its next loop at once. Only the simulator goes by this.
    pub frequent_loops: bool,
    pub max_node_provision_time: Duration,
    /// An option of so many nodes is a part of a burst, and it asks again for the rest.
    pub max_nodes_per_scale_up: u32,
    pub node_group_backoff: Timing,
    pub scale_down_unneeded_time: Duration,
    /// How long it keeps the groups' sizes, which no flag sets.
    pub cache_ttl: Duration,
}

impl Default for AutoscalerFlags {
    fn default() -> Self {
        let minutes = Duration::from_mins;
        Self {
            scan_interval: Duration::from_secs(10),
            frequent_loops: false,
            max_node_provision_time: minutes(15),
            max_nodes_per_scale_up: 1000,
            node_group_backoff: Timing { initial: minutes(5), max: minutes(30) },
            scale_down_unneeded_time: minutes(10),
            cache_ttl: minutes(1),
        }
    }
}

impl AutoscalerFlags {
    /// Whether an option of so many nodes may be only a part of what its pods' burst needs.
    pub fn cuts_short(&self, nodes: u32) -> bool {
        nodes >= self.max_nodes_per_scale_up
    }

    /// How long after a size has changed it may still scale up from the old one, with room for a
    /// slow loop.
    pub fn stale_for(&self) -> Duration {
        self.cache_ttl + self.scan_interval + Duration::from_secs(10)
    }

    /// How long after our watch its loop may see a node become Ready.
    pub fn sees_nodes_within(&self) -> Duration {
        self.scan_interval + Duration::from_secs(5)
    }

    /// How long after a failed launch its status may report it.
    pub fn reports_within(&self) -> Duration {
        self.cache_ttl * 4
    }

    /// How long a launch that brings nothing may stay open. Gardener allows five minutes more than
    /// the default, in flags that we can't read.
    pub fn times_out_within(&self) -> Duration {
        self.max_node_provision_time + Duration::from_mins(10)
    }
}

/// The minor version: 36 for 1.36.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release(pub u32);

impl Release {
    /// The latest that the simulator has been calibrated against.
    pub const LATEST: Self = Self(36);

    /// An earlier one takes an empty reply for "no preference" and not for "don't scale up", so it
    /// can't be held, either for a search or to keep placeholders off on-demand.
    pub fn is_supported(self) -> bool {
        self.0 >= 32
    }

    /// The default of `--frequent-loops-enabled`.
    pub fn loops_frequently(self) -> bool {
        self.0 >= 35
    }

    pub fn counts_others_nodes(self) -> bool {
        self.0 < 36
    }
}

impl FromStr for Release {
    type Err = &'static str;

    /// Also reads image tags, such as `v1.36.1-build.2`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rest = text.trim().trim_start_matches('v').strip_prefix("1.");
        let minor = rest.and_then(|rest| rest.split(['.', '-', '+']).next()?.parse().ok());
        // A vendor's own "1.2.0" is no release that has this protocol.
        let release = minor.filter(|minor| *minor >= 24).map(Self);
        release.ok_or("write a cluster-autoscaler release from 1.24 on, such as 1.36.1")
    }
}
