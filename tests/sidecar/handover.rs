//! Writes to AWS, and holds.

use std::time::Duration;

use serde_json::json;
use spot_expander_testkit::cloud::{
    Adds, FakeCloud, Fault, Launches, NO_CAPACITY, on_demand, spot,
};
use spot_expander_testkit::cluster::FakeCluster;
use spot_expander_testkit::eventually;
use spot_expander_testkit::request::{Fields, offer};
use spot_expander_testkit::sidecar::{Setup, Sidecar, text};

const BOTH: [&str; 2] = ["spot", "od"];

async fn dry_spot() -> FakeCloud {
    FakeCloud::with([
        spot("spot", "m5.large", 'a', 0.035).dry(),
        on_demand("od", "m5.large", 0.096),
    ])
    .await
}

/// With sizes written, and with direct launches, side by side.
async fn on_both_writes(test: impl AsyncFn(FakeCloud)) {
    let runs = [None, Some(Adds::Launched)].map(async |adds| {
        let aws = dry_spot().await;
        aws.account().launch_instances = adds;
        test(aws).await;
    });
    futures::future::join_all(runs).await;
}

async fn handing_over(aws: &FakeCloud) -> Sidecar {
    Setup::new(aws).args(&["--handover"]).start().await
}

async fn pick_fails(aws: &FakeCloud, sidecar: &Sidecar) {
    assert_eq!(sidecar.ask(&offer(&BOTH)).await[0], "spot");
    aws.resize("spot", 2);
}

fn our_writes(aws: &FakeCloud) -> Vec<String> {
    let account = aws.account();
    let ours = account.resizes.iter().filter(|resize| resize.ours);
    ours.map(|resize| format!("{} {}→{}", resize.group, resize.from, resize.to)).collect()
}

async fn in_cluster(
    aws: &FakeCloud,
    image: &str,
    flag: &str,
    pending: &[u32],
) -> (FakeCluster, Sidecar) {
    let cluster = FakeCluster::start().await;
    let container = json!({"name": "main", "image": image, "args": ["--grpc-expander-url=127.0.0.1:7000", flag]});
    cluster.objects.lock().autoscaler_pod =
        json!({"metadata": {}, "spec": {"containers": [container]}});
    cluster.objects.lock().pending = pending.to_vec();
    let flags =
        ["--handover", "--kubeconfig", "kubeconfig", "--autoscaler-pod", "kube-system/autoscaler"];
    let sidecar =
        Setup::new(aws).file("kubeconfig", &cluster.kubeconfig()).args(&flags).start().await;
    (cluster, sidecar)
}

#[tokio::test]
async fn only_the_sidecar_that_was_asked_raises_and_it_then_holds_visibly() {
    let aws = dry_spot().await;
    let (asked, standby) = tokio::join!(handing_over(&aws), handing_over(&aws));
    pick_fails(&aws, &asked).await;
    asked.until_logged("handed over: raised od from 0 to 2").await;
    assert!(asked.ask(&offer(&BOTH)).await.is_empty());
    assert_eq!(asked.metric(r#"holds_total{cause="nodes-coming"}"#).await, Some(1.0));
    assert!(asked.json("/v1/decisions").await["decisions"][0]["hold"]["until"].is_string());

    standby.until_group("spot", "verdict", "backed-off").await;
    standby.until_group("od", "desired", 2).await;
    assert_eq!(our_writes(&aws), ["od 0→2"]);
}

#[tokio::test]
async fn without_the_flag_nothing_is_ever_written() {
    let aws = dry_spot().await;
    let sidecar = Setup::new(&aws).config("backoff: {capacity: {initial: 3s}}").start().await;
    pick_fails(&aws, &sidecar).await;
    sidecar.until_logged("has ended").await;
    assert_eq!(aws.calls("SetDesiredCapacity"), 0);
}

#[tokio::test]
async fn a_crash_with_the_reply_lost_repeats_no_write_and_keeps_the_hold() {
    let aws = dry_spot().await;
    aws.fault("SetDesiredCapacity", Fault::LoseReply);
    let mut sidecar = handing_over(&aws).await;
    pick_fails(&aws, &sidecar).await;
    eventually("the write arrives", async || !our_writes(&aws).is_empty()).await;
    sidecar.restart().await;
    assert!(sidecar.ask(&offer(&BOTH)).await.is_empty());
    sidecar.until_group("od", "live", 2).await;
    assert_eq!(aws.calls("SetDesiredCapacity"), 1);
}

#[tokio::test]
async fn a_write_that_never_arrived_is_sent_again_only_after_reading() {
    let aws = dry_spot().await;
    aws.fault("SetDesiredCapacity", Fault::Hang);
    let sidecar = handing_over(&aws).await;
    pick_fails(&aws, &sidecar).await;
    sidecar.until_logged("got no answer").await;
    assert_eq!(aws.calls("SetDesiredCapacity"), 1);
    aws.account().faults.clear();
    sidecar.until_logged("handed over").await;
    assert_eq!(our_writes(&aws), ["od 0→2"]);
}

#[tokio::test]
async fn when_it_may_not_write_it_says_what_it_would_have_done() {
    for because in
        ["--observe is on", "the write permission is missing", "the state file can't be written"]
    {
        let aws = dry_spot().await;
        let mut setup = Setup::new(&aws).args(&["--handover"]);
        match because.split(' ').nth(1) {
            Some("write") => aws.fault("SetDesiredCapacity", Fault::Deny),
            Some("state") => setup = setup.file("state.json", r#"{"version":99}"#),
            _ => setup = setup.args(&["--observe"]),
        }
        let sidecar = setup.start().await;
        pick_fails(&aws, &sidecar).await;
        sidecar
            .until_logged(&format!(
                "would have raised od from 0 to 2, as spot failed, but {because}"
            ))
            .await;
        assert_eq!(sidecar.ask(&offer(&BOTH)).await[0], "od");
        assert!(our_writes(&aws).is_empty());
        let (_, findings) = sidecar.setup.run(&["doctor"]).await;
        assert_eq!(findings.contains("until then hand-over is off"), because.contains("state"));
    }
}

#[tokio::test]
async fn observing_returns_every_option_and_records_the_pick() {
    let sidecar = Setup::new(&dry_spot().await).args(&["--observe"]).start().await;
    assert_eq!(sidecar.ask(&offer(&BOTH)).await, BOTH);
    assert_eq!(sidecar.json("/v1/decisions").await["decisions"][0]["picks"], json!(["spot"]));
}

#[tokio::test]
async fn the_autoscalers_pod_sets_the_rule_and_the_maximum() {
    for (image, flag, rule, write) in [
        ("ca:v1.33.0", "--nodes=0:1:od", "any-group", "od 0→1"),
        ("ca:v1.31.5", "", "empty-or-protected", "od 0→2"),
        ("ca:v1.36.1", "--balance-similar-node-groups", "any-group", "od 0→2"),
    ] {
        let aws = dry_spot().await;
        let (_cluster, sidecar) = in_cluster(&aws, image, flag, &[0, 1, 2, 3]).await;
        assert_eq!(sidecar.json("/v1/groups").await["handover"]["rule"], rule);
        pick_fails(&aws, &sidecar).await;
        sidecar.until_logged("handed over").await;
        assert_eq!(our_writes(&aws), [write]);
    }
}

#[tokio::test]
async fn a_busy_group_is_raised_under_an_unknown_release_only_if_it_is_protected() {
    for (protected, logged) in [(false, "no other option"), (true, "raised od from 1 to 3")] {
        let aws = dry_spot().await;
        aws.group("od").protected = protected;
        aws.resize("od", 1);
        let sidecar = handing_over(&aws).await;
        sidecar.ask(&offer(&BOTH).fields(Fields::Old)).await;
        aws.resize("spot", 2);
        sidecar.until_logged(logged).await;
        sidecar.until_logged("set --autoscaler-version").await;
    }
}

#[tokio::test]
async fn pods_that_are_gone_are_not_bought_for_however_slowly_they_are_listed() {
    on_both_writes(async |aws| {
        let (cluster, sidecar) = in_cluster(&aws, "ca:v1.36.1", "", &[77]).await;
        cluster.objects.lock().latency = Duration::from_millis(2500);
        pick_fails(&aws, &sidecar).await;
        sidecar.until_metric(r#"handover_declines_total{reason="pods-gone"}"#, 1.0).await;
        assert!(our_writes(&aws).is_empty());
    })
    .await;
}

#[tokio::test]
async fn hand_over_on_a_reachable_port_must_be_acknowledged() {
    // The refusal comes before anything is bound.
    let output = spot_expander_testkit::sidecar::command()
        .args(["serve", "--cloud", "aws", "--handover", "--listen", "0.0.0.0:0"])
        .output()
        .unwrap();
    assert!(text(&output.stderr).contains("--allow-remote-handover"), "{output:?}");
}

#[tokio::test]
async fn an_annotation_makes_pods_wait_for_spot_and_a_bad_one_is_reported() {
    let aws = dry_spot().await;
    aws.group("spot").log("Failed", NO_CAPACITY, jiff::Timestamp::now());
    let sidecar = Sidecar::on(&aws).await;
    let waiting =
        |pods, wait| offer(&BOTH).pods(pods).annotated("spot-expander.io/wait-for-spot", wait);
    assert!(sidecar.ask(&waiting(0..4, "5m")).await.is_empty());
    assert_eq!(sidecar.ask(&waiting(10..14, "a while")).await, ["od"]);
    sidecar.until_logged("write a duration up to 1h").await;
}

#[tokio::test]
async fn preferred_affinity_breaks_a_tie_and_only_a_tie() {
    let prices = [("a", 0.0350), ("b", 0.0355), ("c", 0.05)];
    let aws = FakeCloud::with(
        prices.map(|(name, price)| spot(name, &format!("{name}5.large"), 'a', price)),
    )
    .await;
    let sidecar = Sidecar::on(&aws).await;
    let preferring =
        |group| offer(&["a", "b", "c"]).preferring("disk", "ssd").labelled(group, "disk", "ssd");
    assert_eq!(sidecar.ask(&preferring("b")).await, ["b"]);
    assert_eq!(sidecar.ask(&preferring("c")).await, ["a", "b"]);
}

#[tokio::test]
async fn a_direct_launch_ends_in_the_right_size_whatever_it_does_to_it() {
    let runs = [Adds::Launched, Adds::Requested, Adds::Nothing].map(async |adds| {
        let groups = [
            spot("spot", "m5.large", 'a', 0.035).dry(),
            spot("next", "c5.large", 'a', 0.04).dry(),
            on_demand("od", "m5.large", 0.096),
        ];
        let aws = FakeCloud::with(groups).await;
        aws.resize("od", 10);
        aws.account().launch_instances = Some(adds);
        aws.account().read_lag = Duration::from_secs(5);
        let sidecar = handing_over(&aws).await;
        sidecar.until_group("od", "live", 10).await;
        assert_eq!(sidecar.ask(&offer(&["spot", "next", "od"])).await, ["spot"]);
        aws.resize("spot", 2);
        sidecar.until_logged("could launch nothing to raise next").await;
        sidecar.until_logged("handed over: raised od from 10 to 12").await;
        eventually("the size covers them", async || aws.group("od").desired == 12).await;
        assert_eq!(aws.group("od").instances.len(), 12);
        assert_eq!(aws.group("next").desired, 0);
        assert!(
            sidecar.exec(&["status"]).await.1.contains("launches every group's machines directly")
        );
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn a_direct_launch_with_no_answer_is_resent_with_its_token() {
    let aws = dry_spot().await;
    aws.account().launch_instances = Some(Adds::Launched);
    aws.fault("LaunchInstances", Fault::LoseReply);
    let sidecar = handing_over(&aws).await;
    pick_fails(&aws, &sidecar).await;
    sidecar.until_logged("got no answer").await;
    assert_eq!(aws.calls("LaunchInstances"), 2);
    assert_eq!(aws.group("od").instances.len(), 2);
}

#[tokio::test]
async fn an_operator_can_turn_direct_launches_off_and_contention_costs_no_wait() {
    let aws = dry_spot().await;
    aws.account().launch_instances = Some(Adds::Launched);
    aws.fault("SetDesiredCapacity", Fault::Contend);
    let sidecar = Setup::new(&aws)
        .args(&["--handover"])
        .config("handover: {launchInstances: false}")
        .start()
        .await;
    pick_fails(&aws, &sidecar).await;
    sidecar.until_logged("the group had just changed").await;
    aws.account().faults.clear();
    sidecar.until_logged("handed over").await;
    assert_eq!(aws.calls("LaunchInstances"), 0);
    assert!(sidecar.exec(&["status"]).await.1.contains("it sets every group's size"));
}

#[tokio::test]
async fn slow_reads_of_many_groups_do_not_stop_a_hand_over() {
    on_both_writes(async |aws| {
        let others: Vec<_> = (0..448).map(|n| format!("dear-{n}")).collect();
        for name in &others {
            aws.account().add(on_demand(name, "r5.large", 0.5));
        }
        let sidecar = handing_over(&aws).await;
        sidecar.priced("od").await;
        aws.account().latency = Duration::from_millis(900);
        let all: Vec<_> = BOTH.into_iter().chain(others.iter().map(String::as_str)).collect();
        assert_eq!(sidecar.ask(&offer(&all)).await[0], "spot");
        aws.resize("spot", 2);
        sidecar.until_logged("handed over: raised od from 0 to 2").await;
    })
    .await;
}

#[tokio::test]
async fn with_no_state_file_nothing_is_written_and_status_says_why() {
    on_both_writes(async |aws| {
        let setup = Setup::new(&aws).args(&["--handover"]).file("state.json", r#"{"version":99}"#);
        let sidecar = setup.start().await;
        pick_fails(&aws, &sidecar).await;
        sidecar.until_logged("but the state file can't be written").await;
        assert!(our_writes(&aws).is_empty());
        assert!(sidecar.exec(&["status"]).await.1.contains("hand-over is off, as"));
    })
    .await;
}

#[tokio::test]
async fn after_a_partial_launch_only_the_rest_is_bought_however_late_the_reads() {
    on_both_writes(async |aws| {
        aws.group("spot").launches =
            Launches::Fail { room: 1, status: "Failed", message: NO_CAPACITY };
        aws.account().read_lag = Duration::from_secs(5);
        let sidecar = handing_over(&aws).await;
        pick_fails(&aws, &sidecar).await;
        sidecar.until_logged("handed over").await;
        assert_eq!(our_writes(&aws), ["od 0→1"]);
    })
    .await;
}
