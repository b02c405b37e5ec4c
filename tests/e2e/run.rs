//! One run of one case.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use spot_expander_testkit::cloud::{Adds, Launches, Resize};
use spot_expander_testkit::sidecar::{Setup, Sidecar};
use tokio::time::sleep;

use crate::Options;
use crate::case::{Case, Strategy, Twist};
use crate::rig::{Rig, asking, timeline};

pub const LONGEST: Duration = Duration::from_mins(20);
/// How long a hand-over is watched after its last pod is placed: two of the autoscaler's refreshes.
const AFTERMATH: Duration = Duration::from_secs(130);

pub struct Outcome {
    /// Seconds from the autoscaler's first resize to the first resize of a group that can launch.
    pub failover: Option<f64>,
    pub rescuer: String,
    /// Seconds from the first failed launch to our log line about it.
    pub detection: Option<f64>,
    pub settled: Option<Settled>,
    pub timeline: String,
}

#[derive(Clone, Copy)]
pub struct Settled {
    pub lost: usize,
    pub surplus: u32,
}

struct Run {
    case: Case,
    rig: Rig,
    sidecar: Option<Sidecar>,
    pods: u32,
    kills: usize,
    events: Vec<(Timestamp, String)>,
}

pub async fn run(options: &Options, case: Case, number: u32) -> Outcome {
    let mut run = Run::start(options, case).await;
    // The runs of a case meet the autoscaler's one-minute refresh at different phases.
    sleep(Duration::from_secs(15 + u64::from(number) * 20 % 60)).await;
    run.add_pods(4).await;

    let began = Timestamp::now();
    let mut placed_at = None;
    let settled = loop {
        if run.rig.pass().await > 0 {
            run.note("nodes are Ready");
        }
        run.twist().await;
        let rescued = run.rescue().is_some();
        if rescued && case.strategy != Strategy::Handover || Timestamp::now() > began + LONGEST {
            break None;
        }
        if placed_at.is_none()
            && run.rig.kubelets.groups.len() * 2 >= run.pods as usize
            && !run.rig.cluster.has_pending_pods().await
        {
            placed_at = Some(run.note("every pod is placed"));
        }
        if placed_at.is_some_and(|at| Timestamp::now() > at + AFTERMATH) {
            let account = run.rig.aws.account();
            let bought = account
                .groups
                .iter()
                .filter(|group| group.launches == Launches::Succeed)
                .map(|group| group.desired);
            break Some(Settled {
                lost: account.terminated.len(),
                surplus: bought.sum::<u32>().saturating_sub(run.pods / 2),
            });
        }
    };
    run.outcome(settled)
}

impl Run {
    async fn start(options: &Options, case: Case) -> Self {
        let mut rig = Rig::with(options, case.groups()).await;
        rig.aws.account().launch_instances =
            (case.twist != Twist::SizesOnly).then_some(Adds::Launched);
        let setup = Setup::new(&rig.aws).kubeconfig(&rig.cluster.kubeconfig);
        let sidecar = match case.strategy {
            Strategy::Priority | Strategy::PriorityTuned => None,
            Strategy::Published => Some(setup.args(&["--publish"]).start().await),
            Strategy::Rank => Some(setup.start().await),
            Strategy::Handover => Some(
                setup
                    .args(&["--handover", "--autoscaler-pod", "kube-system/autoscaler"])
                    .start()
                    .await,
            ),
        };
        if sidecar.is_none() {
            let groups = case.groups();
            let tiers = groups
                .iter()
                .rev()
                .zip(1..)
                .map(|(group, priority)| format!("{priority}: ['^{}$']", group.name));
            let data = json!({"priorities": tiers.collect::<Vec<_>>().join("\n")});
            let map =
                json!({"metadata": {"name": "cluster-autoscaler-priority-expander"}, "data": data});
            rig.cluster.create("/api/v1/namespaces/kube-system/configmaps", map).await;
        }
        let flags = match (case.strategy, &sidecar) {
            (Strategy::Rank | Strategy::Handover, Some(sidecar)) => &asking(sidecar),
            (Strategy::PriorityTuned, _) => {
                "--expander priority --initial-node-group-backoff-duration 30m"
            }
            _ => "--expander priority",
        };
        rig.start_autoscaler(options, flags).await;
        Self { case, rig, sidecar, pods: 0, kills: 0, events: Vec::new() }
    }

    fn note(&mut self, what: &str) -> Timestamp {
        let now = Timestamp::now();
        self.events.push((now, what.to_owned()));
        now
    }

    async fn add_pods(&mut self, count: u32) {
        self.rig.cluster.add_pods(self.pods..self.pods + count).await;
        self.pods += count;
        self.note(&format!("{count} pods arrive"));
    }

    async fn twist(&mut self) {
        let resizes = self.rig.aws.account().resizes.clone();
        let Some(first) = resizes.first() else { return };
        let past = |seconds| Timestamp::now() >= first.at + Duration::from_secs(seconds);
        if self.case.twist == Twist::SecondWave && self.pods == 4 && past(20) {
            self.add_pods(2).await;
        }
        let rescued = self
            .rescue()
            .is_some_and(|rescue| Timestamp::now() >= rescue.at + Duration::from_secs(8));
        if self.case.twist == Twist::NewPod && self.pods == 4 && rescued {
            self.note("the sidecar is replaced, with no state file");
            let sidecar = self.sidecar.as_mut().unwrap();
            sidecar.kill();
            std::fs::remove_file(sidecar.setup.path("state.json")).unwrap();
            sidecar.restart().await;
            self.add_pods(2).await;
        }
        let kills_due = [3, 35].into_iter().filter(|at| past(*at)).count()
            + resizes.iter().filter(|resize| resize.ours).count();
        if self.case.twist == Twist::Killed && self.kills < kills_due {
            self.kills += 1;
            self.note("the sidecar is killed, and restarted");
            self.sidecar.as_mut().unwrap().restart().await;
        }
    }

    fn rescue(&self) -> Option<Resize> {
        let account = self.rig.aws.account();
        let launches = |name: &str| {
            account
                .groups
                .iter()
                .any(|group| group.name == name && group.launches == Launches::Succeed)
        };
        account.resizes.iter().find(|resize| launches(&resize.group)).cloned()
    }

    fn outcome(self, settled: Option<Settled>) -> Outcome {
        let rescue = self.rescue();
        let resizes = self.rig.aws.account().resizes.clone();
        let Some(zero) = resizes.first().map(|first| first.at) else {
            panic!("{}: the autoscaler never scaled up", self.case)
        };
        let seconds = |at: Timestamp| at.duration_since(zero).as_secs_f64();
        let logs = self.sidecar.as_ref().map(|sidecar| sidecar.setup.logs()).unwrap_or_default();
        let detection = logs.iter().find_map(|line| {
            let time = |key: &str| line[key].as_str()?.parse::<Timestamp>().ok();
            Some(time("timestamp")?.duration_since(time("failed_at")?).as_secs_f64())
        });
        Outcome {
            failover: rescue.as_ref().map(|resize| seconds(resize.at)),
            rescuer: rescue.map(|resize| resize.group).unwrap_or_default(),
            detection,
            settled,
            timeline: timeline(&self.rig.aws, &logs, self.events, zero),
        }
    }
}
