//! What only GCP has.

use serde_json::json;
use spot_expander_testkit::cloud::gcp::sku;
use spot_expander_testkit::cloud::{FakeCloud, Fault, Kind, on_demand, spot};
use spot_expander_testkit::eventually;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::Setup;

const NO_ROOM: &str = "ZONE_RESOURCE_POOL_EXHAUSTED: The zone has no room.";
const EVERY_GROUP: [&str; 2] = ["--node-group-auto-discovery", "mig:namePrefix=[a-z],min=0,max=9"];

#[tokio::test]
async fn a_machine_costs_the_sum_of_its_parts_or_has_no_quote() {
    let with =
        |name, machine, extra| spot(name, machine, 'a', 0.0).with(|group| group.extra = extra);
    let gpus = |kind| json!({"properties": {"guestAccelerators": [{"acceleratorType": kind, "acceleratorCount": 2}]}});
    let gcp = FakeCloud::of(Kind::Gcp, [
        with("regional", "n1-standard-2", json!({"region": "us-east1"})),
        with("preemptible", "n1-standard-2", json!({"properties": {"scheduling": {"provisioningModel": "STANDARD", "preemptible": true}}})),
        with("custom", "custom-4-5120", json!({})),
        with("extended", "custom-2-15360-ext", json!({})),
        with("shared", "e2-custom-small-2048", json!({})),
        with("attached", "n1-standard-2", gpus("nvidia-tesla-t4")),
        with("built-in", "g2-standard-4", json!({})),
        with("ssd", "n1-standard-2", json!({"properties": {"disks": [{"type": "PERSISTENT"}, {"type": "SCRATCH"}]}})),
        with("unlisted", "n1-standard-2", gpus("nvidia-z9")),
    ])
    .await;
    let per_unit = [
        ("N1 Predefined Instance Core", 0.01),
        ("N1 Predefined Instance Ram", 0.001),
        ("Custom Instance Core", 0.02),
        ("Custom Instance Ram", 0.002),
        ("Custom Extended Instance Ram", 0.005),
        ("E2 Instance Core", 0.008),
        ("E2 Instance Ram", 0.001),
        ("G2 Instance Core", 0.01),
        ("G2 Instance Ram", 0.001),
    ];
    let rows = per_unit.map(|(part, rate)| {
        sku(&format!("Spot Preemptible {part} running in Americas"), "us-east1", "h", rate)
    });
    let attached = [
        ("Nvidia Tesla T4 GPU", "h", 0.1),
        ("Nvidia L4 GPU", "h", 1.25),
        ("SSD backed Local Storage", "GiBy.mo", 0.073),
    ];
    let attached = attached.map(|(part, unit, rate)| {
        sku(&format!("{part} attached to Spot Preemptible VMs"), "us-east1", unit, rate)
    });
    gcp.account().price_rows = [&rows[..], &attached].concat();

    let sidecar = Setup::new(&gcp).args(&EVERY_GROUP).start().await;
    for (name, price) in [
        ("regional", "0.0280"),
        ("preemptible", "0.0280"),
        ("custom", "0.0900"),
        ("extended", "0.0760"),
        ("shared", "0.0060"),
        ("attached", "0.2280"),
        ("built-in", "1.3060"),
        ("ssd", "0.0655"),
    ] {
        assert_eq!(sidecar.priced(&gcp.id(name)).await, format!("spot {price}"), "{name}");
    }
    assert_eq!(sidecar.group(&gcp.id("unlisted")).await["price_basis"], "estimated");
}

#[tokio::test]
async fn discovery_goes_by_prefix_and_an_id_keeps_the_host_that_it_came_with() {
    let gcp = FakeCloud::of(
        Kind::Gcp,
        [spot("blue-1", "n2-standard-2", 'a', 0.03), on_demand("green-1", "n2-standard-2", 0.1)],
    )
    .await;
    let sidecar = Setup::new(&gcp)
        .args(&["--node-group-auto-discovery", "mig:namePrefix=blue,max=9"])
        .start()
        .await;
    sidecar.priced(&gcp.id("blue-1")).await;
    assert!(sidecar.group(&gcp.id("green-1")).await.is_null());

    let id = gcp.id("green-1").replace("www.googleapis.com", "content.googleapis.com");
    assert_eq!(sidecar.ask(&offer(&[&id])).await, [id.as_str()]);
    assert_eq!(sidecar.priced(&id).await, "on-demand 0.1000");
}

#[tokio::test]
async fn a_failure_outlives_its_deleted_instance_and_hand_over_changes_nothing() {
    let groups = [
        spot("spot", "n2-standard-2", 'a', 0.03).failing("Failed", NO_ROOM),
        on_demand("od", "n2-standard-2", 0.1),
    ];
    let gcp = FakeCloud::of(Kind::Gcp, groups).await;
    gcp.account().launch_delay = std::time::Duration::ZERO;
    let sidecar = Setup::new(&gcp).args(&["--handover"]).start().await;
    let both = offer(&[gcp.id("spot"), gcp.id("od")]);
    sidecar.ask(&both).await;
    gcp.resize("spot", 2);
    gcp.resize("spot", 0);
    sidecar.until_group(&gcp.id("spot"), "verdict", "backed-off").await;
    assert_eq!(sidecar.ask(&both).await, [gcp.id("od")]);
    sidecar.until_logged("hand-over changes nothing").await;
    assert_eq!(sidecar.json("/v1/groups").await["handover"]["mode"], "off");
}

#[tokio::test]
async fn replies_go_on_while_the_price_list_is_still_loading() {
    let gcp = FakeCloud::of(
        Kind::Gcp,
        [spot("spot", "n2-standard-2", 'a', 0.03), on_demand("od", "n2-standard-2", 0.1)],
    )
    .await;
    gcp.fault("skus", Fault::Hang);
    let sidecar = Setup::new(&gcp).args(&EVERY_GROUP).start().await;
    eventually("the list is asked for", async || gcp.calls("skus") == 1).await;
    assert_eq!(sidecar.ask(&offer(&[gcp.id("spot"), gcp.id("od")])).await, [gcp.id("spot")]);
    assert_eq!(
        sidecar.json("/v1/decisions").await["decisions"][0]["options"][0]["price_basis"],
        "estimated"
    );
}

#[tokio::test]
async fn a_zone_that_is_down_is_named_and_hides_no_other() {
    let groups = [spot("down", "n2-standard-2", 'a', 0.03), spot("up", "e2-standard-2", 'b', 0.04)];
    let gcp = FakeCloud::of(Kind::Gcp, groups).await;
    gcp.account().unreachable_zone = Some("us-east1-a");
    let both = offer(&[gcp.id("down"), gcp.id("up")]);
    for discovery in [&EVERY_GROUP[..], &[]] {
        let sidecar = Setup::new(&gcp).args(discovery).start().await;
        sidecar.ask(&both).await;
        assert_eq!(sidecar.priced(&gcp.id("up")).await, "spot 0.0400");
        sidecar.until_group(&gcp.id("up"), "verdict", "eligible").await;
        let status = sidecar.exec(&["status"]).await.1;
        assert!(
            discovery.is_empty() || status.contains("can't reach zones/us-east1-a"),
            "{status}"
        );
    }
}
