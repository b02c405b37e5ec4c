//! `spot-expander doctor`. It reads what `serve` would, once and into memory, and writes nothing
//! unless `--launch` asks for a machine.

use std::collections::HashMap;
use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use spot_expander_core::doctor;
use spot_expander_core::doctor::tuning;
use spot_expander_core::doctor::{Check, Endpoint, Finding, Level};
use spot_expander_core::engine::Engine;
use spot_expander_core::model::{AutoscalerInfo, CommandLine, counted, escape_json, sanitize};
use spot_expander_core::settings::{HandoverMode, Mode, Settings, WriteMode};
use tracing::Level as LogLevel;

use super::layout::wrapped;
use super::leader::Leader;
use super::trial_launch;
use crate::app::connect;
use crate::clock;
use crate::cloud::Cloud;
use crate::config::{ClusterFlags, KubectlFlags, LogFlags, LogFormat, ServeFlags};
use crate::controllers::reload::ConfigFile;
use crate::controllers::{Poller, autoscaler, groups, nodes};
use crate::kube::{Access, CONFIG_MAP_READ, Cluster, PlaceholderImage, SharedMap};
use crate::store::{CertificateSource, StateFile, Store};
use crate::telemetry::start_logging;

const WHEN_THROTTLED: &str = "run this again; if it lasts, lengthen polling.groups";
const UNSEEN_WAITS: &str = "we know of a pod's wait only from requests";
const WHEN_UNREACHABLE: &str = "check the credentials, the region or cluster, and the route to it";

/// The permissions that we can do without, each with what is lost and how to get it.
const OPTIONAL: [(&str, &str, &str); 4] = [
    (
        "Microsoft.Compute/skus/read",
        "we may not read the sizes of machine types, so we guess them from their names",
        "if you publish, or have commitments or limits in vCPUs, allow Microsoft.Compute/skus/read on the subscription",
    ),
    (
        "events:list",
        "we may not list Events beside the Machines, so we can't see why a GCPMachine fails",
        "allow it, as deploy/cluster-api/rbac.yaml does",
    ),
    (
        "ssm:GetParameters",
        "an image is given as an SSM parameter that we may not read, so it is priced as Linux",
        "if it is not Linux, allow ssm:GetParameters on that parameter",
    ),
    (
        "ec2:DescribeCapacityReservations",
        "we may not read capacity reservations, so unused ones don't count as prepaid",
        "if the account has any, allow ec2:DescribeCapacityReservations",
    ),
];

#[derive(Debug, Args)]
#[command(mut_arg("cloud", |flag| flag.required(false).default_value("none").hide_default_value(true)
    .help("Where the node groups are [default: run in the leader's sidecar, with its settings]")))]
pub struct Doctor {
    #[command(flatten)]
    flags: ServeFlags,
    #[command(flatten)]
    log: LogFlags,

    /// Without --cloud, the kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", conflicts_with = "cloud")]
    context: Option<String>,

    /// On AWS, prove hand-over by launching one machine in this group. This buys that machine
    #[arg(long, value_name = "GROUP")]
    launch: Option<String>,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

struct Examination<'a> {
    flags: &'a ServeFlags,
    launch_in: Option<&'a str>,
    store: Arc<Store>,
    findings: Vec<Finding>,
}

pub fn lacks_cloud(matches: &ArgMatches) -> bool {
    let source = matches.subcommand().and_then(|(_, flags)| flags.value_source("cloud"));
    source == Some(ValueSource::DefaultValue)
}

impl Doctor {
    pub async fn run_in_leader(self) -> anyhow::Result<()> {
        let ClusterFlags { kubeconfig, autoscaler_namespace } = self.flags.cluster;
        let kubectl = KubectlFlags { kubeconfig, context: self.context, autoscaler_namespace };
        let leader = Leader::connect(&kubectl).await;
        let leader =
            leader.context("give --cloud to examine this machine, as no sidecar was reached")?;
        let flags = self.launch.map(|group| format!("--launch={group}")).into_iter();
        let flags = flags.chain(self.json.then(|| "--json".into()));
        leader.run(&["doctor".into()].into_iter().chain(flags).collect::<Vec<_>>()).await
    }

    pub async fn run(self) -> anyhow::Result<()> {
        // Anything less would only repeat the findings.
        if self.log.log_level >= LogLevel::DEBUG {
            start_logging(self.log.log_level, self.log.log_format == LogFormat::Json);
        }
        let store = Store::in_memory();
        let findings = Examination {
            flags: &self.flags,
            launch_in: self.launch.as_deref(),
            store,
            findings: Vec::new(),
        }
        .run()
        .await;
        let count = |level| findings.iter().filter(|finding| finding.level == level).count();
        let problems = counted(count(Level::Problem), "problem");
        let tally = format!("{problems}, {}", counted(count(Level::Warning), "warning"));
        if self.json {
            writeln!(
                stdout(),
                "{}",
                escape_json(&serde_json::json!({ "findings": findings }).to_string())
            )?;
        } else {
            findings.iter().flat_map(render).try_for_each(|line| writeln!(stdout(), "{line}"))?;
        }
        ensure!(count(Level::Problem) == 0, "found {tally}");
        eprintln!("found {tally}");
        Ok(())
    }
}

fn render(finding: &Finding) -> Vec<String> {
    let level = match finding.level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Problem => "PROBLEM",
    };
    let mut lines = wrapped(&format!("{level:<9}{:<12}", finding.check), &finding.message);
    lines.extend(finding.fix.iter().flat_map(|fix| wrapped(&format!("{:21}fix: ", ""), fix)));
    lines
}

/// What drains and decay need, each with what is lost without it.
fn needed_for_nodes(settings: &Settings) -> Vec<(Access, &'static str)> {
    let statuses = ["replicasets.apps", "statefulsets.apps"]
        .map(|resource| Access::Everywhere("watch", resource));
    let quotas = [Access::Everywhere("watch", "resourcequotas")];
    let watches =
        ["pods", "poddisruptionbudgets.policy", "persistentvolumeclaims", "persistentvolumes"];
    let watches = watches.map(|resource| Access::Everywhere("watch", resource));
    let writes = [Access::Everywhere("patch", "nodes"), Access::Lease("update")];
    let evictions = [Access::Everywhere("create", "pods/eviction")];
    let placeholders = ["create", "delete"].map(|verb| Access::InOurNamespace(verb, "pods"));
    let curves = [Access::ConfigMap("patch", "spot-expander-decay")];
    let needs: [(bool, &[Access], _); 7] = [
        (settings.rebalance.drains(), &statuses, "only nodes on notice are drained"),
        (settings.rebalance.drains(), &quotas, "no single replica can surge"),
        (settings.plans_nodes(), &watches, "nothing is planned for running nodes"),
        (settings.changes_nodes(), &writes, "no node is drained, held or labelled"),
        (
            settings.changes_nodes() && settings.rebalance.drains(),
            &evictions,
            "drains are given up",
        ),
        (settings.changes_nodes() && settings.reserves(), &placeholders, "no room is reserved"),
        (settings.live_decay().next().is_some(), &curves, "a restart ends the decay"),
    ];
    let needed = needs.into_iter().filter(|(needed, ..)| *needed);
    needed.flat_map(|(_, all, loss)| all.iter().map(move |access| (*access, loss))).collect()
}

impl Examination<'_> {
    async fn run(mut self) -> Vec<Finding> {
        let flags = self.flags;
        let cluster = connect::cluster(flags, &self.store.health).await;
        let cluster = self.set_up(cluster).flatten();
        let file = connect::config_file(flags, cluster.as_ref(), &self.store.health).await;
        let settings = file.as_ref().map_or(Ok(Settings::default()), ConfigFile::settings);
        let settings = self.set_up(settings).unwrap_or_default();
        self.flags(&settings);
        let unconfigured = Settings { writes: WriteMode::Unconfigured, ..settings.clone() };
        let settings = self.set_up(flags.switches().over(settings)).unwrap_or(unconfigured);
        self.store.update(|engine| {
            engine.configure(settings);
            let (provider, release) =
                (flags.machines.provider(flags.cloud), flags.autoscaler_version);
            engine.assume_autoscaler(AutoscalerInfo { provider, release, ..Default::default() });
        });
        let handover = self.store.read(|engine| engine.settings().handover_mode());
        let line = match cluster.as_ref().zip(flags.autoscaler_pod()) {
            Some((cluster, pod)) => autoscaler::read_pod(cluster, &self.store, &pod).await,
            None => None,
        };
        let mut labels = HashMap::new();
        if let Some(cluster) = &cluster {
            autoscaler::read_status(cluster, &self.store).await;
            labels = nodes::read_once(cluster, &self.store).await;
        }
        let cloud = self.cloud(line.as_ref(), handover).await;
        if let Some(name) = self.launch_in {
            let trial = trial_launch::run(cloud, cluster.as_ref(), &self.store, name).await;
            self.findings.extend(trial);
        }
        if let Some(cluster) = &cluster {
            self.cluster(cluster).await;
            self.findings
                .extend(self.store.read(|engine| doctor::balancing(engine.state(), &labels)));
        } else if self.store.read(|engine| engine.settings().plans_nodes()) {
            let finding = "`rebalance` and `decay` do nothing without a cluster";
            self.findings.push(Check("cluster").problem(finding, "give --kubeconfig"));
        }
        let is_unused = |engine: &Engine| !engine.settings().rebalance.interruptions;
        if flags.interruption_queue.is_some() && self.store.read(is_unused) {
            self.findings.push(Check("drains").warning(
                "warnings from --interruption-queue count in the ranking, but drain no node",
                "set rebalance.interruptions",
            ));
        }
        let unmatched = self.store.read(Engine::unmatched_selectors).into_iter();
        self.findings.extend(
            unmatched.map(|text| Check("config").warning(text, "correct or remove that selector")),
        );
        if !flags.publishing.publish {
            self.autoscaler(line.as_ref());
        }
        self.findings
    }

    fn flags(&mut self, settings: &Settings) {
        let check = Check("config");
        self.findings.extend(self.flags.unused().map(|it| check.warning(it, "remove it")));
        if let Some(mode) = settings.mode.filter(|mode| *mode != Mode::Shadow)
            && self.flags.switches().writes.is_read_only()
        {
            self.findings.push(check.warning(
                format!("the file has `mode: {mode}`, but --observe keeps us in shadow"),
                "remove that flag, or SPOT_EXPANDER_OBSERVE",
            ));
        }
        if self.store.health.has_forgone(CONFIG_MAP_READ) {
            self.findings.push(check.warning(
                "may not get the config map of --config-map, so a new mode waits for the kubelet",
                "add it to our role",
            ));
        }
    }

    fn set_up<T>(&mut self, result: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        let fix = "mend that; until then `serve` won't start, or with --fail-open won't pick";
        let report = |error: anyhow::Error| {
            self.findings.push(Check("config").problem(format!("{error:#}"), fix));
        };
        result.map_err(Into::into).map_err(report).ok()
    }

    async fn cloud(
        &mut self,
        line: Option<&CommandLine>,
        handover: HandoverMode,
    ) -> Option<Arc<dyn Cloud>> {
        let check = Check("cloud");
        let cloud = connect::cloud(self.flags.into(), &self.store.health).await;
        let cloud = self.set_up(cloud)?;

        let named = line.map(CommandLine::named_groups).unwrap_or_default();
        self.withdrawals(&*cloud).await;
        let poller = Poller::new(Arc::clone(&cloud), Arc::clone(&self.store));
        groups::read_once(poller.into(), &named).await;

        let of_cloud = |action: &str| {
            !["pods:get", "configmaps:get", "nodes:list", CONFIG_MAP_READ].contains(&action)
        };
        let working = self.store.health.working().into_iter().filter(|action| of_cloud(action));
        self.findings.extend(working.map(|action| check.ok(action)));
        for problem in
            self.store.health.problems().into_iter().filter(|problem| of_cloud(&problem.action))
        {
            let finding = format!("{} {}: {}", problem.outcome, problem.action, problem.message);
            self.findings.push(match problem.outcome.as_str() {
                "denied" => check
                    .problem(finding, format!("allow {}; deploy/ has the policy", problem.action)),
                "throttled" => check.warning(finding, WHEN_THROTTLED),
                _ => check.problem(finding, WHEN_UNREACHABLE),
            });
        }
        let forgone =
            OPTIONAL.into_iter().filter(|(action, ..)| self.store.health.has_forgone(action));
        self.findings.extend(forgone.map(|(_, loss, fix)| check.warning(loss, fix)));
        if handover != HandoverMode::Off && self.launch_in.is_none() {
            self.findings.extend(self.store.read(|engine| doctor::handover(engine.state())));
        }
        if handover == HandoverMode::On {
            let obstacle = StateFile::obstacle(&self.flags.state.dir);
            let fix = "point --state-dir at a writable folder; until then hand-over is off";
            self.findings.extend(obstacle.map(|obstacle| Check("handover").problem(obstacle, fix)));
        }
        self.findings.extend(self.store.read(|engine| doctor::groups(engine.picker(clock::now()))));
        Some(cloud)
    }

    async fn withdrawals(&mut self, cloud: &dyn Cloud) {
        let withdraws = self.store.read(|engine| engine.settings().handover.withdraws);
        let Some(withdrawer) = cloud.withdrawer().filter(|_| withdraws) else { return };
        let (check, forbidden) = (Check("handover"), withdrawer.forbidden().await);
        self.findings.push(if forbidden.is_empty() {
            check.ok("failed Machines may be withdrawn")
        } else {
            check.warning(
                format!(
                    "may not {}, so failed Machines wait for cluster-autoscaler's time-out",
                    forbidden.join(" or ")
                ),
                "apply rbac-handover.yaml, from deploy/cluster-api or deploy/gardener",
            )
        });
    }

    async fn cluster(&mut self, cluster: &Cluster) {
        let check = Check("cluster");
        let mut needs = vec![
            (Access::Everywhere("list", "nodes"), "a machine that never joins goes unnoticed"),
            (Access::Everywhere("watch", "nodes"), "a machine that never joins goes unnoticed"),
            (Access::Everywhere("list", "pods"), UNSEEN_WAITS),
            (Access::Everywhere("watch", "pods"), UNSEEN_WAITS),
            (Access::InOurNamespace("create", "events"), "there are no Events"),
            (Access::Status, "its own backoffs are not evidence, and hand-over launches nothing"),
        ];
        needs.extend(self.store.read(|engine| needed_for_nodes(engine.settings())));
        if self.flags.keep_ledger {
            for (map, loss) in [
                (SharedMap::LEDGER, "the report and the fallbacks end with our pod"),
                (SharedMap::RECORD, "incidents and the pools' records end with our pod"),
            ] {
                let verbs = ["get", "create", "patch"];
                needs.extend(verbs.map(|verb| (Access::ConfigMap(verb, map.name), loss)));
            }
        }
        if self.flags.publishing.publish {
            let update = Access::ConfigMap("update", "cluster-autoscaler-priority-expander");
            let writes = [Access::InOurNamespace("create", "configmaps"), update];
            needs.extend(writes.map(|access| (access, "nothing is published")));
            if !self.flags.publishing.take_over
                && cluster.priorities().await.is_some_and(|found| found.is_foreign())
            {
                let fix = "stop whatever manages it, and add --take-over";
                self.findings.push(
                    check.problem("someone else wrote the priority expander's config map", fix),
                );
            }
        }
        self.drains(cluster).await;
        for (access, loss) in needs {
            self.findings.push(match cluster.allows(access).await {
                Some(true) => check.ok(access.to_string()),
                Some(false) => {
                    check.warning(format!("may not {access}, so {loss}"), "add it to our role")
                }
                None => {
                    let fix = "check the kubeconfig and the network policy, or set --no-cluster";
                    return self
                        .findings
                        .push(check.warning("the API server could not be asked", fix));
                }
            });
        }
    }

    async fn drains(&mut self, cluster: &Cluster) {
        let (check, settings) =
            (Check("drains"), self.store.read(|engine| engine.settings().clone()));
        if !settings.reserves() {
            return;
        }
        let image = match &*settings.rebalance.placeholder_image {
            "" => cluster.own_image().await,
            name => Some(PlaceholderImage::named(name)),
        };
        self.findings.push(match image {
            Some(image) => match cluster.placeholder_refusal(&image).await {
                Some(refusal) => check.warning(
                    format!("a placeholder would be refused: {}", sanitize(&refusal)),
                    "apply deploy/rebalance/drain.yaml, and exempt pods with the label spot-expander.io/placeholder from that policy or quota",
                ),
                None => check.ok("a placeholder would be admitted"),
            },
            None => check.warning(
                "our own pod could not be read, so placeholders have no image",
                "run this in our pod, or set rebalance.placeholderImage",
            ),
        });
        if cluster.allows(Access::Everywhere("patch", "deployments.apps")).await == Some(false) {
            self.findings.push(
                check.ok(
                    "no single replica can surge; deploy/rebalance/surge.yaml would allow that",
                ),
            );
        }
    }

    fn autoscaler(&mut self, line: Option<&CommandLine>) {
        let Some(line) = line else {
            return self.findings.push(Check("autoscaler").warning(
                "its pod could not be read, so its flags were not checked",
                "run this in its pod, or give --kubeconfig and --autoscaler-pod",
            ));
        };
        let generated =
            matches!(connect::certificates(self.flags), CertificateSource::Generated { .. });
        let root = self.flags.state.dir.join("ca.crt");
        let ours = Endpoint { listen: self.flags.listen, root: generated.then_some(&root) };
        self.findings.extend(doctor::wiring(line, &ours));
        let release = self.store.read(|engine| engine.state().autoscaler().release);
        self.findings.push(doctor::release(release));
        let mode = self.store.read(|engine| match engine.settings().writes {
            WriteMode::Live => self.flags.switches().mode(engine.settings()),
            WriteMode::Observe | WriteMode::Unconfigured => Mode::Shadow,
        });
        self.findings.extend(tuning::findings(line, release, mode));
        let longest_boot =
            StateFile::peek(&self.flags.state.dir).and_then(|state| state.boots().longest());
        self.findings.extend(tuning::provision_time(line, longest_boot));
    }
}
