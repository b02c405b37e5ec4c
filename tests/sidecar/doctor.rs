//! `doctor`, with no server running.

use serde_json::{Value, json};
use spot_expander_testkit::assert_says;
use spot_expander_testkit::cloud::{FakeCloud, Fault, on_demand, spot};
use spot_expander_testkit::cluster::FakeCluster;
use spot_expander_testkit::sidecar::Setup;

#[tokio::test]
async fn a_sound_set_up_passes_and_nothing_is_written() {
    let aws =
        FakeCloud::with([spot("spot", "m5.large", 'a', 0.03), on_demand("od", "m5.large", 0.1)])
            .await;
    let setup = Setup::new(&aws).args(&["--handover"]);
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
    assert_eq!(std::fs::read_dir(&setup.dir).unwrap().count(), 1, "only the test's own file");
    assert!(aws.account().resizes.is_empty());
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
            && findings.iter().all(|one| (one["level"] == "ok") == one["fix"].is_null())
    );
}

#[tokio::test]
async fn balancing_is_named_with_its_fix_by_doctor_and_by_the_server() {
    let (aws, cluster) =
        (FakeCloud::with([on_demand("od", "m5.large", 0.1)]).await, FakeCluster::start().await);
    let container = json!({"name": "main", "image": "cluster-autoscaler:v1.31.0", "args": ["--balance-similar-node-groups"]});
    cluster.objects.lock().autoscaler_pod =
        json!({"metadata": {}, "spec": {"containers": [container]}});
    let setup = Setup::new(&aws)
        .kubeconfig(&cluster.kubeconfig())
        .args(&["--autoscaler-pod", "autoscaler"]);
    let (passed, report) = setup.run(&["doctor"]).await;
    assert!(!passed);
    let fix = "--balance-similar-node-groups=false";
    assert_says(&report, &[fix, "--expander has no grpc", "release 1.31 can't hold"]);
    setup.start().await.until_logged(fix).await;
}
