//! `doctor`, with no server running.

use std::time::Duration;

use serde_json::{Value, json};
use spot_expander_testkit::assert_says;
use spot_expander_testkit::cloud::{FakeCloud, Fault, on_demand, spot};
use spot_expander_testkit::cluster::FakeCluster;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::Setup;

#[tokio::test]
async fn a_sound_set_up_passes_and_nothing_is_written() {
    let aws =
        FakeCloud::with([spot("spot", "m5.large", 'a', 0.03), on_demand("od", "m5.large", 0.1)])
            .await;
    let cluster = FakeCluster::start().await;
    cluster.objects.lock().cached = aws.sizes();
    let setup = Setup::new(&aws).kubeconfig(&cluster.kubeconfig()).args(&["--handover"]);
    let (passed, report) = setup.run(&["doctor"]).await;
    assert!(passed);
    assert_says(
        &report,
        &[
            "ok cloud autoscaling:DescribeScalingActivities",
            "ok cloud pricing:GetProducts",
            "0 problems",
        ],
    );
    assert_eq!(std::fs::read_dir(&setup.dir).unwrap().count(), 2, "only the test's own files");
    assert_eq!(aws.calls("SetDesiredCapacity") + aws.calls("LaunchInstances"), 0);
}

#[tokio::test]
async fn each_fault_is_found_in_one_run_and_has_a_fix() {
    let capped =
        spot("capped", "m5.large", 'a', 0.03).with(|group| group.versions[0].cap = Some(0.01));
    let unpriced = spot("unpriced", "c5.large", 'a', 0.0)
        .with(|group| group.tags.push(("spot-expander.io/tier", "top")));
    let aws = FakeCloud::with([capped, unpriced]).await;
    aws.account().spot_prices.retain(|(name, ..), _| name != "c5.large");
    aws.fault("DescribeScalingActivities", Fault::Deny);
    let setup = Setup::new(&aws).config("budget:\n  atempts: 3");
    let (passed, report) = setup.run(&["doctor"]).await;
    assert!(!passed);
    assert_says(
        &report,
        &[
            "atempts",
            "fix: allow autoscaling:DescribeScalingActivities",
            "capped can't launch: its price cap of 0.01",
            "unpriced has no price",
            "tier=top is ignored",
            "no on-demand group could stand in for capped",
        ],
    );
    let (_, report) = setup.run(&["doctor", "--json"]).await;
    let report: Value = serde_json::from_str(report.split(" error: ").next().unwrap()).unwrap();
    let findings = report["findings"].as_array().unwrap();
    assert!(
        findings.len() > 6
            && findings
                .iter()
                .all(|finding| (finding["level"] == "ok") == finding["fix"].is_null())
    );
}

#[tokio::test]
async fn balancing_spot_with_on_demand_is_named_with_its_fix_by_doctor_and_by_the_server() {
    let managed = spot("eks", "m5.large", 'a', 0.04)
        .with(|group| group.tags.push(("eks:nodegroup-name", "eks")));
    let groups = [spot("spot", "m5.large", 'a', 0.03), managed, on_demand("od", "m5.large", 0.1)];
    let (aws, cluster) = (FakeCloud::with(groups).await, FakeCluster::start().await);
    let container = json!({"name": "main", "image": "cluster-autoscaler:v1.31.0", "args": ["--balance-similar-node-groups"]});
    cluster.objects.lock().autoscaler_pod =
        json!({"metadata": {}, "spec": {"containers": [container]}});
    let setup = Setup::new(&aws)
        .kubeconfig(&cluster.kubeconfig())
        .args(&["--autoscaler-pod", "autoscaler"]);
    let (passed, report) = setup.run(&["doctor"]).await;
    assert!(!passed);
    let warning = "can split a scale-up of spot with od";
    assert_says(
        &report,
        &[
            warning,
            "spot-expander.io/capacity-type",
            "--expander has no grpc",
            "release 1.31 can't hold",
        ],
    );
    assert!(!report.contains("scale-up of eks"));
    let sidecar = setup.start().await;
    sidecar.ask(&offer(&["spot", "od"])).await;
    sidecar.until_logged(warning).await;
}

#[tokio::test]
async fn a_spot_group_with_a_minimum_is_warned_of_and_counted_while_it_is_below_it() {
    let floor = spot("spot", "m5.large", 'a', 0.03).dry().running(1).with(|group| group.min = 1);
    let aws =
        FakeCloud::with([floor, on_demand("od", "m5.large", 0.1).with(|group| group.min = 1)])
            .await;
    let setup = Setup::new(&aws).config("polling: {groups: 1s}");
    let (_, report) = setup.run(&["doctor"]).await;
    assert!(report.contains("spot has a minimum of 1") && !report.contains("od has a minimum"));
    let sidecar = setup.start().await;
    sidecar.until_group("spot", "live", 1).await;
    assert_eq!(sidecar.metric("spot_groups_below_minimum").await, Some(0.0));
    aws.group("spot").reclaim(Duration::ZERO);
    sidecar.until_metric("spot_groups_below_minimum", 1.0).await;
}

#[tokio::test]
async fn a_flag_that_could_do_nothing_is_named() {
    let aws = FakeCloud::with([spot("spot", "m5.large", 'a', 0.035)]).await;
    let idle = Setup::new(&aws).args(&["--take-over", "--machine-namespace", "prod"]);
    assert_says(
        &idle.run(&["doctor"]).await.1,
        &["--take-over does nothing without --publish", "--machine-namespace does nothing on"],
    );
    let (succeeded, said) = Setup::new(&aws).args(&["--prices-from", "gcp"]).run(&["doctor"]).await;
    assert!(!succeeded && said.contains("--prices-from names another cloud"), "{said}");
}
