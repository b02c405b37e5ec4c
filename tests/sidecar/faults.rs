//! AWS denies, throttles, hangs and garbles. Replies go on.

use std::time::Duration;

use spot_expander_testkit::cloud::{FakeCloud, Fault, on_demand, spot};
use spot_expander_testkit::eventually;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::{Setup, Sidecar};
use tokio::time::{Instant, sleep};

async fn spot_and_on_demand() -> FakeCloud {
    FakeCloud::with([spot("spot", "m5.large", 'a', 0.035), on_demand("od", "m5.large", 0.096)])
        .await
}

async fn a_hundred_groups() -> (FakeCloud, Setup) {
    let dear = (0..99).map(|n| on_demand(&format!("od-{n}"), "m5.large", 0.096));
    let aws = FakeCloud::with(dear.chain([spot("spot", "m5.large", 'a', 0.035)])).await;
    let setup = Setup::new(&aws);
    (aws, setup)
}

async fn until_all_are_read(sidecar: &Sidecar) {
    eventually("every group is read", async || verdicts(sidecar).await == ["eligible"; 100]).await;
}

async fn verdicts(sidecar: &Sidecar) -> Vec<serde_json::Value> {
    sidecar.json("/v1/groups").await["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| group["verdict"].clone())
        .collect()
}

/// Auto Scaling calls per second. A busy machine can only lower it.
async fn call_rate(aws: &FakeCloud, seconds: u64) -> f64 {
    let calls = || aws.calls("DescribeAutoScalingGroups") + aws.calls("DescribeScalingActivities");
    let (before, began) = (calls(), Instant::now());
    sleep(Duration::from_secs(seconds)).await;
    (calls() - before) as f64 / began.elapsed().as_secs_f64()
}

#[tokio::test]
async fn each_missing_permission_is_named_and_picks_go_on() {
    for permission in [
        "autoscaling:DescribeScalingActivities",
        "ec2:DescribeSpotPriceHistory",
        "pricing:GetProducts",
        "ec2:DescribeImages",
    ] {
        let aws = spot_and_on_demand().await;
        aws.fault(permission.split_once(':').unwrap().1, Fault::Deny);
        let sidecar = Sidecar::on(&aws).await;
        assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["spot"], "{permission}");
        sidecar.until_logged(&format!("allow {permission}")).await;
        assert_eq!(
            sidecar.metric(&format!("permission_missing{{action=\"{permission}\"}}")).await,
            Some(1.0)
        );
        assert_eq!(sidecar.json("/v1/groups").await["problems"][0]["action"], permission);
    }
}

#[tokio::test]
async fn a_group_that_could_not_be_read_is_never_shown_as_healthy() {
    for (action, verdict) in
        [("DescribeScalingActivities", "unverified"), ("DescribeLaunchTemplateVersions", "unread")]
    {
        let aws = spot_and_on_demand().await;
        aws.fault(action, Fault::Deny);
        let sidecar = Sidecar::on(&aws).await;
        sidecar.ask(&offer(&["spot", "od"])).await;
        assert_eq!(verdicts(&sidecar).await, [verdict; 2]);
    }
}

#[tokio::test]
async fn a_hundred_idle_groups_cost_under_one_call_a_second() {
    let (aws, setup) = a_hundred_groups().await;
    let sidecar = setup.start().await;
    until_all_are_read(&sidecar).await;
    let rate = call_rate(&aws, 20).await;
    assert!(0.0 < rate && rate < 1.0, "{rate}");
}

#[tokio::test]
async fn throttling_slows_polls_and_changes_no_pick() {
    let (aws, setup) = a_hundred_groups().await;
    let sidecar = setup.start().await;
    until_all_are_read(&sidecar).await;
    aws.fault("*", Fault::Throttle);
    assert_eq!(sidecar.ask(&offer(&["spot", "od-1"])).await, ["spot"]);
    sidecar.until_logged("throttled").await;

    // Unthrottled, the group just picked would cost two calls a second.
    let rate = call_rate(&aws, 15).await;
    assert!(rate < 1.0, "{rate}");
    assert_eq!(sidecar.ask(&offer(&["spot", "od-1"])).await, ["spot"]);
    assert!(
        verdicts(&sidecar)
            .await
            .iter()
            .all(|verdict| verdict == "eligible" || verdict == "unverified")
    );
}
