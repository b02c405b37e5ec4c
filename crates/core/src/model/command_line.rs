//! How cluster-autoscaler was started, as its pod shows.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{AutoscalerFlags, Balancing, DrainRules, GroupId, Release, parse_duration};

/// Its default `--status-config-map-name`.
pub const STATUS_NAME: &str = "cluster-autoscaler-status";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandLine {
    pub image: String,
    /// Where its container has volumes.
    pub mounts: Vec<String>,
    /// Its container's variables that begin with `AZURE_ENABLE_` or `AZURE_VMSS_`, which hold no
    /// secret. One that comes from a config map or a secret is empty.
    pub variables: BTreeMap<String, String>,
    words: Vec<String>,
}

impl CommandLine {
    /// Splits on spaces too, for a command that goes through a shell.
    pub fn new(image: &str, arguments: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut words = Vec::new();
        for argument in arguments {
            let parts = argument.as_ref().split_whitespace();
            words.extend(parts.map(|word| word.replace(['"', '\''], "")));
        }
        Self { image: image.to_owned(), words, ..Self::default() }
    }

    pub fn is_autoscaler(&self) -> bool {
        self.image.contains("cluster-autoscaler")
            || ["--grpc-expander-url", "--cloud-provider"]
                .iter()
                .any(|flag| self.value(flag).is_some())
    }

    /// The last one counts, as it does for cluster-autoscaler.
    pub fn value(&self, flag: &str) -> Option<&str> {
        self.values(flag).last()
    }

    pub fn release(&self) -> Option<Release> {
        self.image.split('@').next()?.rsplit_once(':')?.1.parse().ok()
    }

    /// The Lease by which it is elected, if it is, and asks the sidecar in its own pod.
    pub fn election(&self) -> Option<&str> {
        let url = self.value("--grpc-expander-url")?;
        let is_local =
            ["127.0.0.1:", "localhost:", "[::1]:"].iter().any(|host| url.starts_with(host));
        let name = self.value("--leader-elect-resource-name").unwrap_or("cluster-autoscaler");
        (is_local && self.switch("--leader-elect") != Some(false)).then_some(name)
    }

    pub fn status_name(&self) -> &str {
        self.value("--status-config-map-name").unwrap_or(STATUS_NAME)
    }

    /// Its default changed with 1.33.
    pub fn expanders(&self) -> &str {
        let is_old = self.release().is_some_and(|release| release.0 < 33);
        self.value("--expander").unwrap_or(if is_old { "random" } else { "least-waste" })
    }

    pub fn balancing(&self) -> Option<Balancing> {
        let on = self.switch("--balance-similar-node-groups")?;
        on.then(|| Balancing {
            labels: self.all(&["--balancing-label"]),
            ignored_labels: self.all(&["--balancing-ignore-label"]),
        })
    }

    pub fn drain_rules(&self) -> DrainRules {
        let skips = |what| self.switch(&format!("--skip-nodes-with-{what}")).unwrap_or(true);
        DrainRules {
            skips_local_storage: skips("local-storage"),
            skips_custom_controllers: skips("custom-controller-pods"),
            skips_system_pods: skips("system-pods"),
            min_replica_count: self
                .value("--min-replica-count")
                .and_then(|count| count.parse().ok())
                .unwrap_or(0),
        }
    }

    /// One that can't be read, as where it comes from a variable, keeps its default.
    pub fn flags(&self) -> AutoscalerFlags {
        let mut flags = AutoscalerFlags::default();
        for (timing, flag) in [
            (&mut flags.scan_interval, "--scan-interval"),
            (&mut flags.max_node_provision_time, "--max-node-provision-time"),
            (&mut flags.scale_down_unneeded_time, "--scale-down-unneeded-time"),
            (&mut flags.node_group_backoff.max, "--max-node-group-backoff-duration"),
        ] {
            let given = self.value(flag).and_then(parse_duration);
            *timing = given.map_or(*timing, |given| given.min(Duration::from_hours(24)));
        }
        let most = self.value("--max-nodes-per-scaleup").and_then(|most| most.parse().ok());
        flags.max_nodes_per_scale_up =
            most.filter(|most| *most > 0).unwrap_or(flags.max_nodes_per_scale_up);
        flags
    }

    /// Whether it limits the cluster's nodes, cores, memory or GPUs, or keeps to capacity quotas.
    pub fn has_cluster_limits(&self) -> bool {
        self.value("--max-nodes-total").is_some_and(|most| most != "0")
            || !self.all(&["--cores-total", "--memory-total", "--gpu-total"]).is_empty()
            || self.has_quotas()
    }

    pub fn has_quotas(&self) -> bool {
        self.switch("--capacity-quotas-enabled") == Some(true)
    }

    /// Of these flags, each of which may be repeated.
    pub fn all(&self, flags: &[&str]) -> Vec<String> {
        flags.iter().flat_map(|flag| self.values(flag)).map(str::to_owned).collect()
    }

    /// The groups of `--nodes=MIN:MAX:NAME`, unless a name comes from a variable.
    pub fn named_groups(&self) -> Vec<GroupId> {
        let names = self.values("--nodes").filter_map(|spec| spec.splitn(3, ':').nth(2));
        names.filter(|name| !name.contains('$')).map(Into::into).collect()
    }

    /// Unlike other flags, a switch takes its value only after an equals sign.
    pub fn switch(&self, flag: &str) -> Option<bool> {
        let mut values = self.words.iter().filter_map(|word| word.strip_prefix(flag));
        let value = values.rfind(|rest| rest.is_empty() || rest.starts_with('='))?;
        Some(!matches!(&*value.to_lowercase(), "=false" | "=f" | "=0"))
    }

    fn values(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.words.iter().enumerate().filter_map(move |(index, word)| {
            match word.strip_prefix(flag)? {
                "" => self.words.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_is_the_images_tag_or_unknown() {
        let images = [
            "host:5000/ca:v1.36.1",
            "ca:1.32.0-eks.1@sha256:00",
            "ca:latest",
            "ca@sha256:1.33",
            "host:5000/ca",
            "ca:v1.2.0",
        ];
        let releases =
            images.map(|image| CommandLine::new(image, [""]).release().map(|release| release.0));
        assert_eq!(releases, [Some(36), Some(32), None, None, None, None]);
    }

    #[test]
    fn flags_are_read_in_both_spellings_and_through_a_shell() {
        let shell = CommandLine::new(
            "",
            ["sh", "-c", "ca --nodes=0:5:a --nodes '1:9:b' --balance-similar-node-groups"],
        );
        assert_eq!(
            (shell.balancing().is_some(), shell.named_groups()),
            (true, vec!["a".into(), "b".into()])
        );
        let indirect =
            CommandLine::new("", ["--balance-similar-node-groups=false", "--nodes=0:5:$(NAME)"]);
        assert_eq!((indirect.balancing().is_some(), indirect.named_groups()), (false, vec![]));
    }

    #[test]
    fn any_limit_or_quota_on_the_cluster_is_noticed() {
        for (flag, limited) in [
            ("", false),
            ("--max-nodes-total=0", false),
            ("--capacity-quotas-enabled=false", false),
            ("--max-nodes-total=$(MOST)", true),
            ("--cores-total 0:64", true),
            ("--memory-total=0:64", true),
            ("--gpu-total=nvidia-l4:0:2", true),
            ("--capacity-quotas-enabled", true),
        ] {
            assert_eq!(CommandLine::new("", [flag]).has_cluster_limits(), limited, "{flag}");
        }
    }

    #[test]
    fn our_timings_follow_its_flags() {
        let stale_for = |flag| CommandLine::new("", [flag]).flags().stale_for().as_secs();
        assert_eq!(
            ["", "--scan-interval=1m0s", "--scan-interval=$(X)"].map(stale_for),
            [80, 130, 80]
        );
        let flags = CommandLine::new("", ["--scale-down-unneeded-time=1m"]).flags();
        assert_eq!(flags.scale_down_unneeded_time, Duration::from_mins(1));
    }
}
