//! Most nodes can move, and a return needs no more than one eviction a pod.

use std::fs;

use serde_json::json;
use spot_expander_testkit::cloud::spot;
use spot_expander_testkit::workload::{HOST, ZONE, deployment};

use crate::stage::{RETURN_OD, Stage, until_status};

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn each_pod_is_evicted_once_and_spare_on_demand_nodes_are_left_to_the_scheduler() {
    let mut stage = Stage::running(
        &[("od", 1)],
        &[deployment("web", 2, "1200m"), deployment("api", 2, "500m")],
    )
    .await;
    stage.grow("own", 2).await;
    stage.grow("spot", 1).await;
    let _sidecar = stage.start(RETURN_OD).await;
    let drained = stage.kubelets.nodes_of("od");
    stage
        .until("the node is emptied", |stage| {
            assert!(stage.tainted().iter().all(|node| drained.contains(node)));
            stage.in_phase("emptied") == drained
        })
        .await;
    for app in ["web", "api"] {
        stage.until("both serve", |stage| stage.kubelets.serving(app).count() == 2).await;
        assert_eq!((stage.kubelets.stays(app, true), stage.fewest(app)), (vec!["od", "od"], 1));
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_wave_is_reserved_at_once_and_the_next_waits_for_its_removal_but_for_no_hopeless_pod() {
    let mut stage = Stage::running(&[("od", 4)], &[deployment("web", 4, "3").budget(1)]).await;
    stage.cluster.run_workload(&deployment("hopeless", 1, "64")).await;
    stage
        .stays("it is pending for long enough to count", |stage| {
            stage.kubelets.serving("hopeless").count() == 0
        })
        .await;
    let sidecar = stage.start(&RETURN_OD.replace("100%", "3")).await;
    stage.until_placeholders(3).await;
    assert!(sidecar.json("/v1/groups").await["plan"]["paused"].is_null());

    stage.grow("spot", 3).await;
    stage.until_serving("spot", "web", 3).await;
    stage.stays("nothing more is bought", |stage| stage.kubelets.placeholders().count() == 0).await;
    for node in stage.in_phase("emptied") {
        stage.terminate("od", &node);
    }
    stage.until_placeholders(1).await;
    assert_eq!(stage.fewest("web"), 3);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_pod_that_selects_its_own_group_stays_and_takes_no_slot() {
    let mut stage = Stage::running(&[("od", 1)], &[]).await;
    let (node, label) = (
        stage.kubelets.nodes_of("od").remove(0),
        json!({"eks.amazonaws.com/nodegroup": "general"}),
    );
    stage.patch_node(&node, json!({"metadata": {"labels": label}})).await;
    stage.run(&[deployment("picky", 2, "2").with("nodeSelector", label)]).await;
    let sidecar = stage.start(RETURN_OD).await;
    until_status(&sidecar, "no spot group suits default/picky").await;
    stage.stays("nothing is drained", |stage| stage.tainted().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn status_says_what_moving_empty_dirs_would_save_and_then_they_move() {
    let mut stage =
        Stage::running(&[("od", 1)], &[deployment("meshed", 2, "1").with_sidecar()]).await;
    stage.grow("spot", 1).await;
    let sidecar = stage.start(RETURN_OD).await;
    until_status(
        &sidecar,
        "has an emptyDir volume Setting rebalance.moveEmptyDir would save 0.1300 an hour more.",
    )
    .await;
    fs::write(
        sidecar.setup.path("config.yaml"),
        format!("{RETURN_OD}  moveEmptyDir: [proxy-data]"),
    )
    .unwrap();
    stage.until_serving("spot", "meshed", 2).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn pods_that_must_keep_apart_get_room_on_nodes_of_their_own() {
    let workloads = [
        deployment("cache", 2, "800m").apart(HOST),
        deployment("edge", 2, "600m").host_port(443),
        deployment("auth", 2, "400m").spread(HOST, "DoNotSchedule"),
    ];
    let mut stage = Stage::running(&[("od", 2)], &workloads).await;
    stage.grow("spot", 1).await;
    let _sidecar = stage.start(RETURN_OD).await;
    let unbound = |stage: &Stage| {
        stage.kubelets.placeholders().filter(|pod| pod["spec"]["nodeName"].is_null()).count()
    };
    stage.until("one of each waits for room", |stage| unbound(stage) == 3).await;
    // If the first three are one node's, they move meanwhile, and placeholders come and go.
    let bound = |stage: &Stage| stage.kubelets.placeholders().count() - unbound(stage);
    stage.stays("no two of a kind have room on one node", |stage| bound(stage) <= 3).await;
    stage.grow("spot", 1).await;
    for app in ["cache", "edge", "auth"] {
        stage.until_serving("spot", app, 2).await;
        assert_eq!((stage.moved(app), stage.fewest(app)), (2, 1), "{app}");
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn rules_by_zone_are_met_where_they_were() {
    let mut stage = Stage::running(
        &[("od", 1), ("od-b", 1)],
        &[
            deployment("quorum", 2, "1").apart(ZONE),
            deployment("api", 2, "1").spread(ZONE, "DoNotSchedule"),
        ],
    )
    .await;
    let _sidecar = stage.start(RETURN_OD).await;
    stage.until_placeholders(4).await;
    stage.grow("spot", 2).await;
    stage.grow("spot-b", 1).await;
    for app in ["quorum", "api"] {
        stage.until_serving("spot", app, 2).await;
        assert_eq!(
            (stage.kubelets.stays(app, false), stage.moved(app), stage.fewest(app)),
            (vec!["spot", "spot-b"], 2, 1)
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_pod_that_must_be_beside_another_goes_to_the_spot_node_that_has_one() {
    let mut stage = Stage::running(&[("od", 1)], &[]).await;
    let anchor = |node: &str| {
        let spec = json!({"nodeName": node, "containers": [{"name": "app", "image": "app"}]});
        json!({"metadata": {"name": node, "labels": {"app": "anchor"}}, "spec": spec})
    };
    let (pods, od) = ("/api/v1/namespaces/default/pods", stage.kubelets.nodes_of("od").remove(0));
    stage.cluster.create(pods, anchor(&od)).await;
    stage.run(&[deployment("client", 2, "1").beside("anchor")]).await;
    let spot = stage.grow("spot", 3).await;
    stage.cluster.create(pods, anchor(&spot[1])).await;
    stage.cluster.delete(&format!("{pods}/{od}")).await;
    let _sidecar = stage.start(RETURN_OD).await;
    stage
        .until("both have followed", |stage| stage.kubelets.serving("client").eq([&spot[1]; 2]))
        .await;
    assert_eq!(stage.fewest("client"), 1);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn dear_spot_moves_to_cheaper_spot_only_beyond_the_spreads_margin() {
    let mut stage = Stage::running(&[("spot", 1)], &[deployment("web", 2, "1")]).await;
    stage.cloud.account().add(spot("cheap", "c5.xlarge", 'a', 0.065));
    stage.grow("spot", 1).await;
    stage.grow("cheap", 1).await;
    let config = RETURN_OD.replace("groups: od.*", "fromSpot: true") + "polling: {spotPrices: 1s}";
    let sidecar = stage.start(&config).await;
    sidecar.priced("cheap").await;
    stage.stays("a gap of 7% moves nothing", |stage| stage.tainted().is_empty()).await;
    stage
        .cloud
        .account()
        .spot_prices
        .insert(("c5.xlarge".into(), "us-east-1a".into(), "Linux/UNIX"), 0.04);
    stage.until_serving("cheap", "web", 2).await;
    assert_eq!((stage.moved("web"), stage.fewest("web")), (2, 1));
}
