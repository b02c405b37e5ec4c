//! Command-line flags. Each has a `SPOT_EXPANDER_*` variable.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use spot_expander_core::model::{CommandLine, PodName, Provider, Release};
use spot_expander_core::settings::{HandoverMode, Mode, Settings, WriteMode};
use strum::VariantNames;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum CloudName {
    Aws,
    Azure,
    Gcp,
    Gardener,
    ClusterApi,
    /// Any other, or one that we may not read: go by cluster-autoscaler's status and the Nodes
    None,
}

impl CloudName {
    /// From its `--cloud-provider`.
    pub fn of(autoscaler: &CommandLine) -> Self {
        match autoscaler.value("--cloud-provider") {
            Some("aws") => Self::Aws,
            Some("azure") => Self::Azure,
            Some("gce") | None => Self::Gcp,
            Some("mcm") => Self::Gardener,
            Some("clusterapi") => Self::ClusterApi,
            Some(_) => Self::None,
        }
    }

    pub fn provider(self) -> Provider {
        match self {
            Self::Aws => Provider::Aws,
            Self::Azure => Provider::Azure,
            Self::Gcp => Provider::Gcp,
            Self::Gardener | Self::ClusterApi | Self::None => Provider::Other,
        }
    }

    /// How hand-over fails over here, if it can.
    pub fn handover(self, publishing: bool) -> Option<Handover> {
        match self {
            Self::Aws if !publishing => Some(Handover::Launching),
            Self::Gardener | Self::ClusterApi => Some(Handover::Withdrawing),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handover {
    Launching,
    Withdrawing,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Gardener and Cluster API")]
pub struct MachineFlags {
    /// The cluster that holds the machine objects [default: the one that the nodes join]
    #[arg(long, value_name = "FILE")]
    pub machine_kubeconfig: Option<PathBuf>,

    /// Their namespace [default: the kubeconfig's]
    #[arg(long, value_name = "NAME")]
    pub machine_namespace: Option<String>,

    /// There or with --cloud none, take prices from this cloud, and not only from the config file
    #[arg(long, value_name = "CLOUD",
        value_parser = PossibleValuesParser::new(["aws", "azure", "gcp"]).try_map(|name| CloudName::from_str(&name, false)))]
    pub prices_from: Option<CloudName>,
}

impl MachineFlags {
    /// The cloud beneath the nodes.
    pub fn provider(&self, cloud: CloudName) -> Provider {
        self.prices_from.unwrap_or(cloud).provider()
    }
}

#[derive(Debug, Args)]
pub struct ClusterFlags {
    /// The cluster that the groups' nodes join [default: the one that we run in, if any]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Where cluster-autoscaler's config maps are, and our own objects go [default: our own]
    #[arg(long, value_name = "NAME")]
    pub autoscaler_namespace: Option<String>,
}

/// For a command that a person runs.
#[derive(Debug, Args)]
pub struct KubectlFlags {
    /// The cluster to read [default: as for kubectl]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,

    /// Where cluster-autoscaler runs [default: wherever it is found]
    #[arg(long, value_name = "NAME")]
    pub autoscaler_namespace: Option<String>,
}

impl KubectlFlags {
    pub fn names_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Where the gRPC expander can't be selected")]
pub struct PublishFlags {
    /// Serve no gRPC, and keep the priority expander's config map in step instead
    #[arg(long, conflicts_with = "no_cluster")]
    pub publish: bool,

    /// Replace priorities that someone else wrote. `uninstall` puts them back
    #[arg(long)]
    pub take_over: bool,

    /// Keep those priorities as the outer order, and rank only within each
    #[arg(long)]
    pub keep_tiers: bool,
}

#[derive(Debug, Args)]
pub struct StateDir {
    /// Holds the state file, and the root certificate ca.crt for --grpc-expander-cert
    #[arg(long = "state-dir", default_value = "spot-expander-state")]
    pub dir: PathBuf,
}

#[derive(Debug, Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are switches")]
pub struct ServeFlags {
    /// Where the node groups are
    #[arg(long)]
    pub cloud: CloudName,

    /// The gRPC address, for cluster-autoscaler's --grpc-expander-url
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7000")]
    pub listen: SocketAddr,

    /// The address of the read-only routes: health, metrics, groups and decisions
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:7001")]
    pub admin_listen: SocketAddr,

    /// Let other hosts read /v1, which has pod names and costs, and not only health and metrics
    #[arg(long)]
    pub allow_remote_reads: bool,

    #[command(flatten)]
    pub state: StateDir,

    /// Serve this PEM certificate chain instead of a generated one; reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The PEM key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// A YAML file of backoffs, prices, tiers, drains and decay; reloaded when it changes
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The config map that --config is mounted from. Its edits then count at once, and not only
    /// when the kubelet has copied them
    #[arg(long, value_name = "NAME", requires = "config")]
    pub config_map: Option<String>,

    /// The mode while the config file names none
    #[arg(long, value_name = "MODE", default_value = "pick",
        value_parser = PossibleValuesParser::new(Mode::VARIANTS).try_map(|name| name.parse::<Mode>()))]
    default_mode: Mode,

    /// Which groups to read ahead of requests, in cluster-autoscaler's syntax; may be repeated
    /// [default on AWS: asg:tag=k8s.io/cluster-autoscaler/enabled]
    #[arg(long, value_name = "SPEC")]
    pub node_group_auto_discovery: Vec<String>,

    /// On AWS, an SQS queue of our own that gets spot interruption warnings
    #[arg(long, value_name = "URL")]
    pub interruption_queue: Option<String>,

    /// Refuse requests larger than this
    #[arg(long, value_name = "SIZE", default_value = "512MiB")]
    pub max_request_size: ByteSize,

    #[command(flatten)]
    pub cluster: ClusterFlags,

    /// Read no cluster, not even the one that we run in
    #[arg(long, conflicts_with = "kubeconfig")]
    pub no_cluster: bool,

    /// The same as --default-mode handover. On AWS, that launches each scale-up's first machine to
    /// find a group that has capacity; on Gardener and Cluster API, it takes failed Machines back
    #[arg(long)]
    handover: bool,

    /// Allow hand-over on a --listen address that others can reach. They can then buy nodes
    #[arg(long)]
    allow_remote_handover: bool,

    /// Stay in shadow, whatever the config file says: change nothing, return every option, and log
    /// what would have been picked or launched
    #[arg(long)]
    observe: bool,

    /// Keep the report, the last week's incidents and the pools' records in the config maps
    /// spot-expander-ledger and spot-expander-record. Those are written in shadow too
    #[arg(long)]
    pub keep_ledger: bool,

    /// Where a bad config or cloud set-up would stop the start, report it and run as with --observe
    #[arg(long)]
    pub fail_open: bool,

    /// Cluster-autoscaler's release, such as 1.36.1 [default: the tag of its image]
    #[arg(long, value_name = "VERSION")]
    pub autoscaler_version: Option<Release>,

    /// Cluster-autoscaler's pod, to read its release and flags from [default: our own]
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    autoscaler_pod: Option<PodName>,

    #[command(flatten)]
    pub machines: MachineFlags,

    #[command(flatten)]
    pub publishing: PublishFlags,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "hand-over on {0} would let anyone who can reach it buy nodes, since cluster-autoscaler sends \
     no client certificate: listen on loopback, or restrict access and add --allow-remote-handover"
)]
pub struct ExposedHandover(SocketAddr);

/// What the flags say of the mode, which outlasts a reload of the file.
#[derive(Clone, Copy, Debug)]
pub struct Switches {
    /// Anything but `Live` holds in every mode.
    pub writes: WriteMode,
    default_mode: Mode,
    handover: Option<Handover>,
    /// Our gRPC address, if others can reach it and may not buy nodes.
    exposed: Option<SocketAddr>,
}

impl Switches {
    #[must_use]
    pub fn unconfigured(self) -> Self {
        Self { writes: WriteMode::Unconfigured, ..self }
    }

    pub fn mode(self, settings: &Settings) -> Mode {
        settings.mode.unwrap_or(self.default_mode)
    }

    pub fn over(self, mut settings: Settings) -> Result<Settings, ExposedHandover> {
        let mode = self.mode(&settings);
        settings.writes = match self.writes {
            WriteMode::Live if mode == Mode::Shadow => WriteMode::Observe,
            writes => writes,
        };
        // In shadow, it is a dry run.
        let wanted = if mode == Mode::Shadow { self.default_mode } else { mode };
        let handover = self.handover.filter(|_| wanted == Mode::Handover);
        settings.handover.enabled = handover == Some(Handover::Launching);
        settings.handover.withdraws = handover == Some(Handover::Withdrawing);
        match self.exposed {
            Some(address) if settings.handover_mode() == HandoverMode::On => {
                Err(ExposedHandover(address))
            }
            _ => Ok(settings),
        }
    }
}

impl ServeFlags {
    pub fn switches(&self) -> Switches {
        let is_exposed = !self.listen.ip().is_loopback() && !self.allow_remote_handover;
        Switches {
            writes: if self.observe { WriteMode::Observe } else { WriteMode::Live },
            default_mode: if self.handover { Mode::Handover } else { self.default_mode },
            handover: self.cloud.handover(self.publishing.publish),
            exposed: is_exposed.then_some(self.listen),
        }
    }

    /// Of each flag that the others leave nothing to do.
    pub fn unused(&self) -> impl Iterator<Item = String> {
        let (machines, publishing) = (&self.machines, &self.publishing);
        let lacks_machines = !matches!(self.cloud, CloudName::Gardener | CloudName::ClusterApi);
        let (no_machines, no_publishing) = ("on this --cloud", "without --publish");
        let has_specs = !self.node_group_auto_discovery.is_empty();
        let flags = [
            (
                "machine-kubeconfig",
                machines.machine_kubeconfig.is_some() && lacks_machines,
                no_machines,
            ),
            (
                "machine-namespace",
                machines.machine_namespace.is_some() && lacks_machines,
                no_machines,
            ),
            ("node-group-auto-discovery", has_specs && self.cloud == CloudName::None, no_machines),
            ("take-over", publishing.take_over && !publishing.publish, no_publishing),
            ("keep-tiers", publishing.keep_tiers && !publishing.publish, no_publishing),
            ("tls-cert", self.tls_cert.is_some() && publishing.publish, "with --publish"),
            ("keep-ledger", self.keep_ledger && self.no_cluster, "with --no-cluster"),
        ];
        let unused = flags.into_iter().filter(|(_, is_unused, _)| *is_unused);
        unused.map(|(flag, _, when)| format!("--{flag} does nothing {when}"))
    }

    /// As a sidecar we share its pod, whose name is our host name.
    pub fn autoscaler_pod(&self) -> Option<PodName> {
        let own = || {
            env::var("HOSTNAME").ok()?.parse().ok().filter(|_| self.cluster.kubeconfig.is_none())
        };
        self.autoscaler_pod.clone().or_else(own)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Logs")]
pub struct LogFlags {
    /// How logs are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// error, warn, info or debug. Libraries never log below warn
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: ServeFlags,
    }

    #[test]
    fn the_files_mode_decides_but_never_ends_observe_or_exposes_hand_over() {
        for (flags, mode, expected) in [
            ("", None, "Live Off"),
            ("--default-mode shadow", None, "Observe Off"),
            ("--default-mode shadow", Some(Mode::Handover), "Live On"),
            ("--handover", None, "Live On"),
            ("--handover", Some(Mode::Pick), "Live Off"),
            ("--handover", Some(Mode::Shadow), "Observe DryRun"),
            ("--observe", Some(Mode::Pick), "Observe Off"),
            ("--observe", Some(Mode::Handover), "Observe DryRun"),
            ("--listen 0.0.0.0:7000", Some(Mode::Handover), "refused"),
            ("--listen 0.0.0.0:7000 --handover", Some(Mode::Shadow), "Observe DryRun"),
        ] {
            let line = Line::parse_from(format!("serve --cloud aws {flags}").split_whitespace());
            let settings = line.flags.switches().over(Settings { mode, ..Settings::default() });
            let outcome = settings.map(|it| format!("{:?} {:?}", it.writes, it.handover_mode()));
            assert_eq!(outcome.unwrap_or("refused".into()), expected, "{flags} {mode:?}");
        }
    }
}
