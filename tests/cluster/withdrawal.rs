//! Taking failed Machines back, in a group that has a busy node and one that is booting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use spot_expander_testkit::cloud::{Kind, Launches};
use spot_expander_testkit::kubelets::name;
use spot_expander_testkit::machines::Platform::{self, ClusterApi, Gardener};
use spot_expander_testkit::machines::now;
use spot_expander_testkit::sidecar::{Setup, Sidecar, outcome};
use spot_expander_testkit::{assert_says, eventually, manifests, serve, terminate_tls};
use tokio::sync::Semaphore;

use crate::fleet::{Fleet, STOCKOUT};
use crate::publishing::MAPS;

/// Gardener doesn't call this `ResourceExhausted`, so its autoscaler would wait.
const SPOT_QUOTA: &str = "api error MaxSpotInstanceCountExceeded: Max spot instance count exceeded";

async fn busy(platform: Platform) -> Fleet {
    busy_on(platform, Kind::Aws).await
}

async fn busy_on(platform: Platform, provider: Kind) -> Fleet {
    let mut fleet = Fleet::of(platform, provider).await;
    let role = format!("deploy/{}/rbac-handover.yaml", platform.flag());
    fleet.cluster.apply(&manifests::file(&role));
    let status =
        json!({"nodeGroups": [{"name": fleet.controllers.id("spot"), "health": {"minSize": 1}}]});
    let map = json!({"metadata": {"name": "cluster-autoscaler-status"}, "data": {"status": status.to_string()}});
    fleet.cluster.create(MAPS, map).await;
    fleet.resize(1).await;
    fleet.controllers.round(&fleet.cluster).await;
    fleet.controllers.boot = Duration::from_hours(1);
    fleet
}

impl Fleet {
    async fn handing_over(&self) -> Setup {
        self.setup().await.config("polling: {groups: 1s}").args(&["--handover"])
    }

    async fn until_logged(&mut self, sidecar: &Sidecar, text: &str) {
        self.until(text, async |_| sidecar.setup.log().contains(text)).await;
        self.controllers.round(&self.cluster).await;
    }

    async fn marks(&self) -> usize {
        let machines = self.controllers.platform.list(&self.cluster, "Machine").await;
        let text = |machine: &Value| machine["metadata"]["annotations"].to_string();
        let marks = ["delete-machine", "withdrawing", r#"sapcloud.io":"1""#];
        machines
            .iter()
            .filter(|machine| marks.iter().any(|mark| text(machine).contains(mark)))
            .count()
    }

    async fn assert_left(&self, replicas: u64) {
        let left = self.controllers.replicas(&self.cluster, "spot").await;
        assert_eq!((left, self.marks().await, self.controllers.removed()), (replicas, 0, vec![]));
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn two_replicas_take_back_the_failed_machines_once_and_no_other() {
    for platform in [ClusterApi, Gardener] {
        let mut fleet = busy(platform).await;
        let setups = (fleet.handing_over().await, fleet.handing_over().await);
        let (one, two) = tokio::join!(fleet.started(setups.0), fleet.started(setups.1));
        assert_says(
            &one.setup.run(&["doctor"]).await.1,
            &["ok handover failed Machines may be withdrawn"],
        );
        fleet.fail(4, 2, SPOT_QUOTA).await;
        let withdrawals =
            || (one.setup.log() + &two.setup.log()).matches("withdrew 2 failed Machines").count();
        fleet.until("they are withdrawn", async |_| withdrawals() > 0).await;
        fleet.cluster.until_event("Withdrawn: withdrew 2").await;
        // The other replica's turn, while the controller has yet to delete them.
        tokio::time::sleep(Duration::from_secs(4)).await;
        fleet.controllers.round(&fleet.cluster).await;
        fleet.assert_left(2).await;
        assert_eq!(withdrawals(), 1);
        assert_says(&one.exec(&["status"]).await.1, &["hand-over withdraws failed Machines"]);
    }
}

/// Holds our first write to a scale inside the API server. The first semaphore says that it has
/// come, and the second lets it go on.
async fn hold_first_lowering(fleet: &Fleet) -> Arc<[Semaphore; 2]> {
    let (gates, held) =
        (Arc::new([Semaphore::new(0), Semaphore::new(0)]), Arc::new(AtomicBool::new(false)));
    let theirs = Arc::clone(&gates);
    let review = async move |Json(mut review): Json<Value>| {
        let request = review["request"].take();
        if request["dryRun"] != true && !held.swap(true, Ordering::Relaxed) {
            theirs[0].add_permits(1);
            theirs[1].acquire().await.unwrap().forget();
        }
        review["response"] = json!({"uid": request["uid"], "allowed": request["dryRun"] != true});
        Json(review)
    };
    let (url, root) = terminate_tls(serve(Router::new().route("/", post(review))).await).await;
    let webhook = json!({
        "name": "hold.test.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": url, "caBundle": ByteString(root.into())},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["machinedeployments/scale"]}],
    });
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    fleet.cluster.create(path, json!({"metadata": {"name": "hold"}, "webhooks": [webhook]})).await;
    let probe =
        format!("{}/od/scale?dryRun=All", fleet.controllers.platform.path("MachineDeployment"));
    let change = json!({"spec": {"replicas": 1}});
    eventually("the webhook is called", async || {
        fleet.cluster.send("PATCH", &probe, &change).await.is_err()
    })
    .await;
    gates
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_raise_at_the_very_moment_of_our_write_costs_no_machine() {
    let mut fleet = busy(ClusterApi).await;
    let gates = hold_first_lowering(&fleet).await;
    let sidecar = fleet.started(fleet.handing_over().await).await;
    fleet.fail(4, 2, STOCKOUT).await;
    fleet.until("our write has come", async |_| gates[0].available_permits() > 0).await;
    // One of the marked Machines gets the new room, and the new Machine fails.
    fleet.fail(5, 3, STOCKOUT).await;
    gates[1].add_permits(1);
    fleet
        .until_logged(
            &sidecar,
            "withdrew 2 failed Machines: lowered MachineDeployment/default/spot from 5 to 3",
        )
        .await;
    fleet.assert_left(3).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn marks_that_a_killed_process_left_come_off_when_their_machines_launch_or_we_are_uninstalled()
 {
    for (platform, uninstalls) in [(ClusterApi, false), (Gardener, true)] {
        let mut fleet = busy(platform).await;
        let mut sidecar = fleet.started(fleet.handing_over().await).await;
        fleet.fail(4, 2, SPOT_QUOTA).await;
        eventually("both are marked", async || fleet.marks().await == 2).await;
        sidecar.kill();
        fleet.controllers.group("spot").launches = Launches::Succeed;
        fleet.controllers.round(&fleet.cluster).await;
        if uninstalls {
            let mut command = sidecar.setup.beside();
            command.args([
                "uninstall",
                "--kubeconfig",
                "kubeconfig",
                "--machine-namespace",
                "default",
            ]);
            assert_says(&outcome(command).await.1, &["took our marks off 2 Machines"]);
        } else {
            let _without_handover = fleet.setup().await.start().await;
            fleet.until("the marks are off", async |fleet| fleet.marks().await == 0).await;
        }
        fleet.assert_left(4).await;
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_rollout_and_a_machine_that_the_autoscaler_removes_itself_are_left_alone() {
    for (platform, reason) in
        [(ClusterApi, "it is rolling out"), (Gardener, "removes these Machines itself")]
    {
        let mut fleet = busy(platform).await;
        fleet.fail(4, 2, STOCKOUT).await;
        if platform == ClusterApi {
            let rolling = json!({"type": "RollingOut", "status": "True", "reason": "RollingOut", "message": "", "lastTransitionTime": now()});
            let outdated = json!({"status": {"conditions": [rolling]}});
            platform.change(&fleet.cluster, "MachineDeployment", "spot/status", outdated).await;
        }
        let sidecar = fleet.handing_over().await.start().await;
        fleet.until_logged(&sidecar, reason).await;
        fleet.assert_left(4).await;
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn the_role_that_only_reads_still_works_and_a_dry_run_writes_nothing() {
    let mut fleet = Fleet::of(ClusterApi, Kind::Aws).await;
    let denied = fleet.started(fleet.handing_over().await).await;
    fleet.fail(2, 0, STOCKOUT).await;
    fleet.until_logged(&denied, "but the write permission is missing").await;
    assert_eq!(denied.json("/v1/groups").await["problems"], json!([]));
    assert_says(
        &denied.setup.run(&["doctor"]).await.1,
        &["fix: apply rbac-handover.yaml", "found 0 problems"],
    );
    drop(denied);

    fleet.cluster.apply(&manifests::file("deploy/cluster-api/rbac-handover.yaml"));
    let observing = fleet.handing_over().await.args(&["--observe"]).start().await;
    fleet.until_logged(&observing, "but --observe is on").await;
    fleet.assert_left(2).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn when_publishing_nothing_is_withdrawn_until_the_priorities_have_changed() {
    let mut fleet = busy(Gardener).await;
    let sidecar = fleet.started(fleet.handing_over().await.args(&["--publish"])).await;
    sidecar.until_logged("with spot or twin first").await;
    fleet.fail(4, 2, SPOT_QUOTA).await;
    fleet.until_logged(&sidecar, "withdrew 2").await;
    assert!(sidecar.setup.log().split("withdrew 2").next().unwrap().contains("with od first"));
    fleet.assert_left(2).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn an_azure_machine_that_is_called_ready_though_its_vm_failed_is_withdrawn() {
    let mut fleet = busy_on(ClusterApi, Kind::Azure).await;
    let sidecar = fleet.handing_over().await.start().await;
    sidecar.until_group(&fleet.controllers.id("od"), "verdict", "eligible").await;
    fleet.resize(3).await;
    let machines = ClusterApi.list(&fleet.cluster, "Machine").await;
    let failed = machines.iter().find(|machine| machine["status"]["nodeRef"].is_null()).map(name);
    let failed = failed.unwrap();
    let id = json!({"spec": {"providerID": format!("azure:///virtualMachines/{failed}")}});
    ClusterApi.change(&fleet.cluster, "Machine", failed, id).await;
    let state = json!({"status": {"ready": true, "vmState": "Failed"}});
    ClusterApi.change(&fleet.cluster, "AzureMachine", &format!("{failed}/status"), state).await;

    fleet.until_logged(&sidecar, "withdrew 1 failed Machine: lowered").await;
    sidecar.until_group(&fleet.controllers.id("spot"), "verdict", "backed-off").await;
    let left = ClusterApi.list(&fleet.cluster, "Machine").await;
    assert!(left.len() == 2 && left.iter().all(|machine| name(machine) != failed));
}
