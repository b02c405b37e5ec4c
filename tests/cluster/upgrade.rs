//! What the release 9852418 left in a cluster. The fixtures were captured from its binary.

use jiff::Timestamp;
use regex::Regex;
use serde_json::{Value, json};
use spot_expander_testkit::{assert_says, manifests};

use crate::stage::{Stage, uninstall};

const MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
/// No new return would begin within the hour.
const CONFIG: &str = "rebalance: {placeholderImage: pause, return: {mode: grace}}
decay: [{name: web, dimension: cpu, halfLife: 1h}]";

/// As if it had only just been written.
fn left_behind(name: &str) -> String {
    let text = std::fs::read_to_string(manifests::path("tests/fixtures/9852418").join(name));
    let times = Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z").unwrap();
    times.replace_all(&text.unwrap(), Timestamp::now().to_string()).into_owned()
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn its_state_file_node_marks_and_config_maps_are_taken_up() {
    let mut stage = Stage::with_roles(&["plan", "mark", "drain"]).await;
    stage.cluster.apply(&manifests::rbac("deploy/kustomize/publisher"));
    let saved = left_behind("state.json");
    let drained = stage.fill("od", 1, "web", json!({})).await;
    let held = stage.grow("own", 1).await;
    let left: Value = serde_json::from_str(&left_behind("cluster.json")).unwrap();
    stage.patch_node(&drained[0], left["drained"].clone()).await;
    stage.patch_node(&held[0], left["held"].clone()).await;
    for map in ["decay", "priorities"] {
        stage.cluster.create(MAPS, left[map].clone()).await;
    }

    let setup = stage.setup("first", CONFIG).await.file("state.json", &saved);
    let mut sidecar = setup.args(&["--publish"]).start().await;
    assert_eq!(sidecar.group("own").await["last_failure"]["class"], "timeout");
    sidecar.until_logged(&format!("{} (return, reserving)", drained[0])).await;
    sidecar.until_logged("decay holds 1 node of web: the floor is 8.0").await;
    assert!((7.9..8.0).contains(&sidecar.metric("decay_floor{set=\"web\"}").await.unwrap()));
    sidecar.until_metric("config_valid{part=\"priorities\"}", 1.0).await;
    assert_says(&uninstall(&mut sidecar).await, &["took our marks off", "restored"]);
    let unmarked = |stage: &Stage| {
        stage.tainted().is_empty() && stage.annotated("spot-expander.io/held").is_empty()
    };
    stage.until("no mark is left", unmarked).await;
}
