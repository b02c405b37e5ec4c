//! Launch failures, from AWS's activities to the next pick.

use jiff::Timestamp;
use spot_expander_testkit::cloud::{
    FakeCloud, Group, Instance, Launches, NO_CAPACITY, on_demand, spot,
};
use spot_expander_testkit::cluster::FakeCluster;
use spot_expander_testkit::eventually;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::{Setup, Sidecar};

async fn beside_on_demand(groups: impl IntoIterator<Item = Group>) -> FakeCloud {
    FakeCloud::with(groups.into_iter().chain([on_demand("od", "m5.large", 0.096)])).await
}

fn cheap() -> Group {
    spot("spot", "m5.large", 'a', 0.035)
}

#[tokio::test]
async fn a_failure_from_before_we_started_counts_on_the_first_request() {
    let failed = spot("gpu-spot", "g5.xlarge", 'a', 0.4).logged("Failed", NO_CAPACITY, 40);
    let aws = FakeCloud::with([failed, on_demand("gpu-od", "g5.xlarge", 1.0)]).await;
    assert_eq!(Sidecar::on(&aws).await.ask(&offer(&["gpu-spot", "gpu-od"])).await, ["gpu-od"]);
}

#[tokio::test]
async fn a_dozen_dry_groups_cost_three_attempts() {
    let mut names: Vec<_> = (0..12).map(|n| format!("spot-{n}")).collect();
    let dry = names
        .iter()
        .zip(1..)
        .map(|(name, n)| spot(name, &format!("m{n}.large"), 'a', f64::from(n) / 200.0).dry());
    let aws = beside_on_demand(dry).await;
    let sidecar = Sidecar::on(&aws).await;
    names.push("od".into());
    for attempt in ["spot-0", "spot-1", "spot-2"] {
        assert_eq!(sidecar.ask(&offer(&names)).await, [attempt]);
        aws.resize(attempt, 2);
        sidecar.until_group(attempt, "verdict", "backed-off").await;
    }
    assert_eq!(sidecar.ask(&offer(&names)).await, ["od"]);
    assert_eq!(sidecar.ask(&offer(&names).pods(10..14)).await, ["spot-3"]);
}

#[tokio::test]
async fn a_twin_is_skipped_too_and_a_reset_wipes_nothing() {
    let aws =
        beside_on_demand(["a1", "a2"].map(|name| spot(name, "m5.large", 'a', 0.035).dry())).await;
    let sidecar = Sidecar::on(&aws).await;
    assert_eq!(sidecar.ask(&offer(&["a1", "a2", "od"])).await, ["a1", "a2"]);
    aws.resize("a1", 2);
    sidecar.until_group("a1", "verdict", "backed-off").await;
    aws.resize("a1", 0);
    sidecar.until_group("a1", "desired", 0).await;
    assert_eq!(sidecar.ask(&offer(&["a1", "a2", "od"]).pods(10..14)).await, ["od"]);
}

#[tokio::test]
async fn no_machine_and_no_node_are_both_timeouts() {
    let silent =
        spot("no-machine", "m5.large", 'a', 0.02).with(|group| group.launches = Launches::Vanish);
    let aws = FakeCloud::with([
        silent,
        spot("no-node", "c5.large", 'a', 0.03),
        spot("good", "r5.large", 'a', 0.04),
    ])
    .await;
    let cluster = FakeCluster::start().await;
    let setup =
        Setup::new(&aws).config("launchTimeout: 4s").file("kubeconfig", &cluster.kubeconfig());
    let sidecar = setup.args(&["--kubeconfig", "kubeconfig"]).start().await;
    let all = offer(&["no-machine", "no-node", "good"]);
    for id in ["no-machine", "no-node"] {
        assert_eq!(sidecar.ask(&all).await, [id]);
        aws.resize(id, 2);
        sidecar.until_group(id, "verdict", "backed-off").await;
        assert_eq!(sidecar.group(id).await["last_failure"]["class"], "timeout");
    }
    assert_eq!(sidecar.ask(&all).await, ["good"]);

    cluster.objects.lock().ready =
        aws.group("no-node").instances.iter().map(Instance::provider_id).collect();
    sidecar.until_group("no-node", "verdict", "eligible").await;
}

#[tokio::test]
async fn a_spot_quota_covers_its_families_and_nothing_else() {
    let limit = "Max spot instance count exceeded. Launching EC2 instance failed.";
    let groups = [
        spot("m5-spot-a", "m5.large", 'a', 0.03).logged("Failed", limit, 5),
        spot("c5-spot-b", "c5.large", 'b', 0.03),
        spot("g5-spot", "g5.xlarge", 'a', 0.05),
    ];
    let aws = beside_on_demand(groups).await;
    let sidecar = Sidecar::on(&aws).await;
    assert_eq!(
        sidecar.ask(&offer(&["m5-spot-a", "c5-spot-b", "g5-spot", "od"])).await,
        ["g5-spot"]
    );
    assert_eq!(sidecar.ask(&offer(&["c5-spot-b", "od"])).await, ["od"]);
    assert_eq!(sidecar.metric(r#"backoffs{class="quota"}"#).await, Some(1.0));
}

#[tokio::test]
async fn five_successes_do_not_wipe_nine_failures() {
    let launches = Launches::Fail { room: 5, status: "Failed", message: NO_CAPACITY };
    let aws = beside_on_demand([cheap().with(|group| group.launches = launches)]).await;
    let sidecar = Sidecar::on(&aws).await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"]).pods(0..28).nodes(14)).await, ["spot"]);
    aws.resize("spot", 14);
    sidecar.until_group("spot", "live", 5).await;
    aws.group("spot").log("Successful", "", Timestamp::now());
    sidecar.until_group("spot", "verdict", "backed-off").await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"]).pods(10..28).nodes(9)).await, ["od"]);
}

#[tokio::test]
async fn an_hour_of_retries_is_one_episode_named_as_stuck() {
    let retries =
        (1..15).rev().fold(cheap(), |group, n| group.logged("Failed", NO_CAPACITY, n * 240));
    let aws = beside_on_demand([retries.with(|group| group.desired = 35)]).await;
    let sidecar = Sidecar::on(&aws).await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["od"]);
    assert_eq!(sidecar.group("spot").await["verdict"], "stuck");
    // The last retry was four minutes ago. Had the backoff doubled even once, it would be in force.
    assert_eq!(sidecar.metric(r#"backoffs{class="capacity"}"#).await, Some(0.0));
}

#[tokio::test]
async fn a_launch_that_is_cancelled_half_an_hour_late_is_found_pages_deep() {
    let waiting = cheap().logged("MidLifecycleAction", "", 1860);
    let aws =
        beside_on_demand(
            [(1..8).fold(waiting, |group, n| group.logged("Successful", "", 100 * n))],
        )
        .await;
    aws.account().page = 2;
    let sidecar = Sidecar::on(&aws).await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["spot"]);
    {
        let late = &mut aws.group("spot").activities[0];
        (late.status, late.end) = ("Cancelled", Some(Timestamp::now()));
        late.message = "The Lifecycle Action was abandoned".into();
    }
    sidecar.until_group("spot", "verdict", "backed-off").await;
    assert_eq!(sidecar.group("spot").await["last_failure"]["class"], "config");
}

#[tokio::test]
async fn failed_terminations_and_long_past_failures_are_no_evidence() {
    let group = cheap().logged("Failed", NO_CAPACITY, 7200).logged("Failed", "Something broke", 5);
    let aws = beside_on_demand([
        group.with(|group| group.activities[1].description = "Terminating EC2 instance: i-1")
    ])
    .await;
    let sidecar = Sidecar::on(&aws).await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["spot"]);
    assert!(sidecar.group("spot").await["last_failure"].is_null());
}

#[tokio::test]
async fn a_clouds_text_stays_one_line_of_text() {
    let aws = beside_on_demand([cheap().logged("Failed", "odd\nERROR forged \u{9b}2J", 5)]).await;
    let sidecar = Sidecar::on(&aws).await;
    eventually("the failure is read", async || {
        sidecar.group("spot").await["verdict"] == "backed-off"
    })
    .await;
    assert_eq!(sidecar.group("spot").await["last_failure"]["message"], "odd ERROR forged 2J");
}
