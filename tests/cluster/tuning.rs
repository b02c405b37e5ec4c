//! The patch and the objects of `generate`, from the shadow through both live modes and back.

use serde_json::{Value, json};
use spot_expander_testkit::assert_says;
use spot_expander_testkit::cloud::FakeCloud;
use spot_expander_testkit::control_plane::ControlPlane;
use spot_expander_testkit::manifests::items;
use spot_expander_testkit::sidecar::{Setup, text};

use crate::chart;

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

struct Operator {
    cluster: ControlPlane,
    laptop: Setup,
}

impl Operator {
    /// Applies the objects and the patch as the guide says, and returns the notes.
    fn upgrade(&self, arguments: &str) -> String {
        let mut command = self.laptop.beside();
        command.args(["generate", "--kubeconfig", "kubeconfig", "--objects", "objects.yaml"]);
        let output = command.args(arguments.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        self.cluster.kubectl(&["apply", "-f", self.laptop.path("objects.yaml").to_str().unwrap()]);
        self.patch(text(&output.stdout));
        text(&output.stderr).into()
    }

    async fn config(&self) -> String {
        let map = self.cluster.get(&format!("{CONFIG_MAPS}/spot-expander")).await;
        map["data"]["config.yaml"].as_str().unwrap().into()
    }

    fn patch(&self, patch: &str) {
        self.cluster.kubectl(&["-n", "kube-system", "patch", "deploy", chart::NAME, "-p", patch]);
    }

    async fn template(&self) -> Value {
        let path = format!("/apis/apps/v1/namespaces/kube-system/deployments/{}", chart::NAME);
        self.cluster.get(&path).await["spec"]["template"].take()
    }

    /// Cluster-autoscaler's flags and variables, and ours, once that mode's patch is applied.
    async fn settings_in(&self, mode: &str) -> String {
        self.upgrade(&format!("--mode {mode}"));
        assert_says(&self.config().await, &[&format!("mode: {mode}")]);
        let pod = &self.template().await["spec"];
        let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
        let variables = containers.flat_map(|container| items(&container["env"]));
        let variables = variables.map(|it| format!("{}={}", it["name"], it["value"]));
        let flags = items(&pod["containers"][0]["command"]).map(Value::to_string);
        flags.chain(variables).collect::<Vec<_>>().join(" ").replace('"', "")
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn the_tuning_follows_the_mode_and_the_operators_settings_stay() {
    let (cluster, cloud) = (ControlPlane::start().await, FakeCloud::with([]).await);
    cluster.apply(&chart::render(""));
    let laptop = Setup::new(&cloud).file("kubeconfig", &cluster.kubeconfig);
    let operator = Operator { cluster, laptop };
    operator.upgrade("--image ours:1");

    on_aws(&operator).await;
    with_drains(&operator).await;
    on_azure(&operator).await;
    from_an_earlier_release(&operator).await;
}

async fn on_aws(operator: &Operator) {
    let shadow = operator.template().await;
    let picking = operator.settings_in("pick").await;
    assert_says(&picking, &["--frequent-loops-enabled=false"]);
    let handing_over = operator.settings_in("handover").await;
    assert_says(&handing_over, &["--scan-interval=2s"]);
    assert!(!handing_over.contains("--frequent-loops-enabled=false"));
    operator.settings_in("shadow").await;
    assert_eq!(operator.template().await, shadow);
}

/// The config is edited in the cluster, and the next objects have the roles for that.
async fn with_drains(operator: &Operator) {
    let before = operator.template().await;
    let config = "rebalance: { interruptions: true }\nmode: pick\n";
    let edit = json!({"data": {"config.yaml": config}});
    operator.cluster.patch(&format!("{CONFIG_MAPS}/spot-expander"), edit).await;
    operator.upgrade("");
    assert_eq!((operator.template().await, operator.config().await), (before, config.into()));
    let account = format!("--as=system:serviceaccount:kube-system:{}", chart::NAME);
    for access in ["create pods", "patch nodes", "patch configmaps/spot-expander-record"] {
        let words = format!("auth can-i {access} -n kube-system {account}");
        assert_eq!(operator.cluster.kubectl(&words.split(' ').collect::<Vec<_>>()), "yes\n");
    }
    operator.upgrade("--mode shadow");
}

/// Its mode was in the sidecar's variables.
async fn from_an_earlier_release(operator: &Operator) {
    let shadow = operator.template().await;
    operator.cluster.delete(&format!("{CONFIG_MAPS}/spot-expander")).await;
    let variables = json!([
        {"name": "SPOT_EXPANDER_DEFAULT_MODE", "$patch": "delete"},
        {"name": "SPOT_EXPANDER_OBSERVE", "value": "false"},
        {"name": "SPOT_EXPANDER_HANDOVER", "value": "true"},
    ]);
    let pod = json!({"initContainers": [{"name": "spot-expander", "env": variables}]});
    operator.patch(&json!({"spec": {"template": {"spec": pod}}}).to_string());
    operator.upgrade("");
    assert_says(&operator.config().await, &["mode: handover"]);
    let count = |template: &Value| template.to_string().matches("SPOT_EXPANDER_").count();
    assert_eq!(count(&operator.template().await), count(&shadow));
}

/// The operator has set one of the two variables, through `envFrom`.
async fn on_azure(operator: &Operator) {
    let theirs = json!({"metadata": {"name": "ttl"}, "data": {"VMSS_VMS_CACHE_TTL": "60"}});
    operator.cluster.create(CONFIG_MAPS, theirs).await;
    let mut container = operator.template().await["spec"]["containers"][0].take();
    container["command"].as_array_mut().unwrap().push("--cloud-provider=azure".into());
    container["envFrom"] = json!([{"prefix": "AZURE_", "configMapRef": {"name": "ttl"}}]);
    operator
        .patch(&json!({"spec": {"template": {"spec": {"containers": [container]}}}}).to_string());

    operator.upgrade("");
    let shadow = operator.template().await;
    assert_says(&operator.upgrade("--mode pick"), &["Leaves your AZURE_VMSS_VMS_CACHE_TTL alone"]);
    let picking = operator.settings_in("pick").await;
    assert!(picking.contains("FAILED_PROVISIONING=true") && !picking.contains("CACHE_TTL"));
    operator.settings_in("shadow").await;
    assert_eq!(operator.template().await, shadow);
}
