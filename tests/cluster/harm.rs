//! A drain that we choose costs no workload its availability or its work.

use serde_json::json;
use spot_expander_testkit::cloud::spot;
use spot_expander_testkit::kubelets::name;
use spot_expander_testkit::workload::{HOST, ZONE, deployment, job, stateful_set};

use crate::stage::{RETURN_OD, Stage, until_status};

const HELD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const SINGLE_REPLICA: &str = "spot-expander.io/single-replica";

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn replicas_with_no_budget_move_one_at_a_time_and_only_once_their_placeholders_run() {
    let mut stage =
        Stage::running(&[("od", 1)], &[deployment("web", 3, "1"), deployment("api", 2, "300m")])
            .await;
    let spot = stage.grow("spot", 1).await;
    stage.kubelets.broken.extend(spot);
    let _sidecar = stage.start(RETURN_OD).await;
    stage
        .until("all five are bound", |stage| {
            stage.kubelets.placeholders().filter(|pod| pod["spec"]["nodeName"].is_string()).count()
                == 5
        })
        .await;
    stage.stays("no pod is evicted", |stage| stage.moved("web") + stage.moved("api") == 0).await;

    stage.kubelets.broken.clear();
    stage.until_serving("spot", "web", 3).await;
    stage.until_serving("spot", "api", 2).await;
    assert_eq!(
        [stage.fewest("web"), stage.moved("web"), stage.fewest("api"), stage.moved("api")],
        [2, 3, 1, 2]
    );
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn no_pod_leaves_before_the_job_has_finished_and_the_node_is_kept_until_they_have_stopped() {
    let slow = deployment("slow", 2, "1").with("terminationGracePeriodSeconds", json!(7200));
    let mut stage = Stage::running(&[("od", 1)], &[job("report", "1500m"), slow]).await;
    stage.kubelets.lingering.insert("slow");
    stage.grow("spot", 1).await;
    let sidecar = stage.start(RETURN_OD).await;
    until_status(&sidecar, "has yet to finish").await;
    let is_untouched =
        |stage: &Stage| stage.tainted().is_empty() && stage.kubelets.placeholders().count() == 0;
    stage.stays("nothing is bought or tainted", is_untouched).await;

    stage.kubelets.finish(&stage.cluster, "report").await;
    stage.until_serving("spot", "slow", 2).await;
    stage.stays("the slow pods have their time", |stage| stage.annotated(HELD).len() == 1).await;
    stage.kubelets.lingering.clear();
    stage
        .until("it is let go", |stage| {
            stage.in_phase("emptied").len() == 1 && stage.annotated(HELD).is_empty()
        })
        .await;
    assert_eq!(stage.cluster.job_outcome("report").await, Some("Complete"));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_workflows_pod_a_single_replica_and_do_not_disrupt_each_keep_their_node() {
    let precious = deployment("precious", 2, "2").annotated("karpenter.sh/do-not-disrupt", "true");
    let mut stage = Stage::running(&[("od", 1)], &[precious]).await;
    stage.grow("od", 1).await;
    stage.run(&[deployment("alone", 1, "4")]).await;
    let node = stage.grow("od", 1).await.remove(0);
    let workflow = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": "w", "uid": "1", "controller": true});
    let step = json!({"nodeName": node, "restartPolicy": "Never", "containers": [{"name": "main", "image": "step"}]});
    let step = json!({"metadata": {"name": "step", "ownerReferences": [workflow]}, "spec": step});
    stage.cluster.create("/api/v1/namespaces/default/pods", step).await;

    let sidecar = stage.start(RETURN_OD).await;
    for reason in [
        "is marked do-not-disrupt",
        "is its workload's only replica",
        "default/step has a controller that",
    ] {
        until_status(&sidecar, reason).await;
    }
    stage.stays("nothing is drained", |stage| stage.tainted().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_single_replica_that_opts_in_surges_with_no_gap_or_is_evicted_with_one() {
    let opted = |way| deployment(way, 1, "1500m").annotated(SINGLE_REPLICA, way);
    let mut stage = Stage::running(&[("od", 1)], &[opted("surge"), opted("gap")]).await;
    stage.grant(&["surge"]);
    stage.grow("spot", 1).await;
    let _sidecar = stage.start(RETURN_OD).await;
    stage.until("the node is empty", |stage| stage.in_phase("emptied").len() == 1).await;
    stage.until_serving("spot", "gap", 1).await;
    assert_eq!(
        [
            stage.fewest("surge"),
            stage.kubelets.serving_in("spot", "surge"),
            stage.moved("surge"),
            stage.fewest("gap")
        ],
        [1, 1, 1, 0]
    );
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn an_emptied_node_takes_its_pods_back_when_their_spot_node_is_lost() {
    let mut stage = Stage::running(&[("od", 1)], &[deployment("web", 2, "1500m")]).await;
    let spot = stage.grow("spot", 1).await;
    let sidecar = stage.start(RETURN_OD).await;
    stage.until_serving("spot", "web", 2).await;
    stage.terminate("spot", &spot[0]);
    stage.until_serving("od", "web", 2).await;
    until_status(&sidecar, "is pending, and can use its room").await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_small_pod_does_not_take_the_room_of_a_large_one() {
    let gap = |name, cpu| deployment(name, 1, cpu).annotated(SINGLE_REPLICA, "gap");
    let mut stage = Stage::running(&[], &[]).await;
    let mut nodes = Vec::new();
    for workloads in [
        vec![("roomy", "2400m")],
        vec![("tight", "3500m")],
        vec![("small", "400m"), ("large", "1500m")],
    ] {
        let node = stage.grow("spot", 1).await.remove(0);
        let on_it = workloads
            .iter()
            .map(|(name, cpu)| gap(name, cpu).with("nodeSelector", json!({"open": "yes"})));
        stage.patch_node(&node, json!({"metadata": {"labels": {"open": "yes"}}})).await;
        stage.run(&on_it.collect::<Vec<_>>()).await;
        stage.patch_node(&node, json!({"metadata": {"labels": {"open": null}}})).await;
        nodes.push(node);
    }
    for node in &nodes {
        stage.patch_node(node, json!({"metadata": {"labels": {"open": "yes"}}})).await;
    }
    let _sidecar = stage
        .start(
            "rebalance: { consolidateBelow: 50%, consolidateAfter: 1s, placeholderImage: pause }",
        )
        .await;
    let is_on = |stage: &Stage, app, node| stage.kubelets.serving(app).eq([node]);
    stage
        .until("each has its own room", |stage| {
            is_on(stage, "large", &nodes[0]) && is_on(stage, "small", &nodes[1])
        })
        .await;
    assert_eq!([stage.moved("small"), stage.moved("large")], [1, 1]);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn an_under_used_node_gives_way_to_a_cheaper_one_with_no_replica_missing_but_the_moved() {
    let mut stage = Stage::running(&[("spot", 1)], &[deployment("web", 3, "400m")]).await;
    stage.cloud.account().add(spot("small", "m5.large", 'a', 0.035));
    let config =
        "rebalance: { consolidateBelow: 50%, consolidateAfter: 1s, placeholderImage: pause }";
    let _sidecar = stage.start(config).await;
    stage.until_placeholders(3).await;
    stage.stays("nothing moves before its room has come", |stage| stage.moved("web") == 0).await;
    stage.grow("small", 1).await;
    stage.until_serving("small", "web", 3).await;
    stage.until("the old node is emptied", |stage| stage.in_phase("emptied").len() == 1).await;
    assert_eq!((stage.moved("web"), stage.fewest("web")), (3, 2));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn volumes_and_spreads_keep_their_pods_in_their_zones_though_another_has_far_more_room() {
    let workloads = [
        stateful_set("store", 3, "1500m"),
        deployment("web", 3, "1").spread(ZONE, "ScheduleAnyway"),
    ];
    let mut stage = Stage::running(&[("od", 1), ("od-b", 1), ("od-c", 1)], &workloads).await;
    for (group, nodes) in [("spot", 3), ("spot-b", 1), ("spot-c", 1)] {
        stage.grow(group, nodes).await;
    }
    let _sidecar = stage.start(RETURN_OD).await;
    for app in ["web", "store"] {
        stage.until_serving("spot", app, 3).await;
        assert_eq!(
            (stage.kubelets.stays(app, false), stage.moved(app), stage.fewest(app)),
            (vec!["spot", "spot-b", "spot-c"], 3, 2)
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn placeholders_run_our_own_image_and_end_by_themselves_while_we_are_down() {
    let mut stage = Stage::running(&[("od", 1)], &[deployment("web", 2, "1")]).await;
    let config = RETURN_OD.replace("placeholderImage: pause", "");
    let mut sidecar = stage.start(&config).await;
    until_status(&sidecar, "set rebalance.placeholderImage").await;
    let container = |name, word| json!({"name": name, "image": format!("{name}:1"), "args": [word], "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}});
    let spec = json!({
        "containers": [container("autoscaler", "--v=1"), container("expander", "serve")], "imagePullSecrets": [{"name": "registry"}],
        "nodeName": "elsewhere", "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
    });
    stage
        .cluster
        .create(
            "/api/v1/namespaces/kube-system/pods",
            json!({"metadata": {"name": "first"}, "spec": spec}),
        )
        .await;
    sidecar.restart().await;
    stage.until_placeholders(2).await;
    let first = stage.kubelets.placeholders().next().unwrap().clone();
    let (spec, container) = (&first["spec"], &first["spec"]["containers"][0]);
    assert_eq!(
        json!([
            container["image"],
            container["command"][1],
            spec["imagePullSecrets"][0]["name"],
            spec["activeDeadlineSeconds"]
        ]),
        json!(["expander:1", "sleep", "registry", 1800])
    );

    sidecar.kill();
    stage.kubelets.expire(&stage.cluster).await;
    stage.grow("spot", 1).await;
    sidecar.restart().await;
    stage.until_serving("spot", "web", 2).await;
    stage
        .until("it has gone", |stage| {
            stage.kubelets.placeholders().all(|pod| name(pod) != name(&first))
        })
        .await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn only_the_nodes_that_are_drained_now_or_next_are_ever_tainted() {
    let mut stage = Stage::running(&[("od", 4)], &[deployment("web", 8, "2")]).await;
    for group in ["own", "spot-b", "spot"] {
        stage.grow(group, 1).await;
    }
    stage.kubelets.stalled = true;
    let _sidecar = stage.start(&RETURN_OD.replace("100%", "1")).await;
    stage.until("a pod has moved", |stage| stage.moved("web") == 1).await;
    let returning = stage.kubelets.nodes_of("od");
    let is_few = |stage: &Stage| {
        stage.tainted().len() == 2 && stage.tainted().iter().all(|node| returning.contains(node))
    };
    stage.stays("two are tainted", is_few).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn expendable_pods_on_spot_do_not_hide_the_need_for_a_new_node() {
    let mut stage = Stage::running(&[("od", 1)], &[deployment("web", 2, "2")]).await;
    let full = stage.grow("spot", 1).await.remove(0);
    let filler = stage.filler("expendable", -100, "4").await;
    stage.run(&[filler]).await;
    let _sidecar = stage.start(RETURN_OD).await;
    stage.until_placeholders(2).await;
    // Cluster-autoscaler ignores such pods, and buys only for a placeholder that rules their node out.
    assert!(
        stage
            .kubelets
            .placeholders()
            .all(|pod| pod["spec"]["affinity"].to_string().contains(&full))
    );
    stage.grow("spot", 1).await;
    stage.until_serving("spot", "web", 2).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn no_return_begins_that_would_raise_the_bill_or_go_to_a_pool_that_has_just_lost_a_node() {
    let apart = deployment("apart", 12, "100m").spread(HOST, "DoNotSchedule");
    let mut stage = Stage::running(&[("od", 2)], &[apart]).await;
    let in_zone = |zone| json!({ZONE: format!("us-east-1{zone}")});
    for (group, zone, app) in [("od-b", 'b', "small"), ("od-c", 'c', "flapping")] {
        stage.grow(group, 1).await;
        stage.run(&[deployment(app, 2, "1").with("nodeSelector", in_zone(zone))]).await;
    }
    stage.cloud.account().groups.retain(|group| group.name != "spot-b");
    stage.cloud.account().add(spot("large", "m5.4xlarge", 'b', 0.28));
    let lost = stage.grow("spot-c", 1).await.remove(0);
    let notice = json!({"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"});
    let sidecar = stage.start("").await;
    sidecar.priced("spot-c").await;
    stage.patch_node(&lost, json!({"spec": {"taints": [notice]}})).await;
    sidecar.until_group("spot-c", "verdict", "reclaimed").await;

    std::fs::write(sidecar.setup.path("config.yaml"), RETURN_OD).unwrap();
    until_status(&sidecar, "no spot group that suits its pods is healthy").await;
    let status = sidecar.exec(&["status"]).await.1;
    assert_eq!(status.matches("would not save enough").count(), 3, "{status}");
    stage.stays("nothing is drained", |stage| stage.tainted().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn outside_the_hours_nothing_moves_and_one_setting_lets_single_replicas_surge() {
    let mut stage = Stage::running(&[("od", 1)], &[deployment("alone", 1, "1")]).await;
    stage.grant(&["surge"]);
    stage.grow("spot", 1).await;
    let config = format!("{RETURN_OD}  singleReplica: surge\n");
    let sidecar = stage.start(&format!("{config}  notDuring: Mon-Sun")).await;
    until_status(&sidecar, "outside the hours").await;
    std::fs::write(
        sidecar.setup.path("config.yaml"),
        format!("{config}  during: [Mon-Fri, Sat-Sun]"),
    )
    .unwrap();
    stage.until("the node is empty", |stage| stage.in_phase("emptied").len() == 1).await;
    assert_eq!((stage.kubelets.serving_in("spot", "alone"), stage.fewest("alone")), (1, 1));
}
