//! etcd and kube-apiserver on loopback, with RBAC, and on request the scheduler and the workload
//! controllers. A node is a Node object that says it is Ready; [`super::kubelets`] plays the rest.

use std::fs::{
    File, {self},
};
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use super::cluster::kubeconfig;
use super::eventually;

pub const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"];

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const REPLICA_SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";

/// An API server is busy while it starts, and would disturb the runs that are being timed.
static STARTING: Semaphore = Semaphore::const_new(1);

pub struct ControlPlane {
    processes: Vec<Child>,
    pub dir: TempDir,
    pub kubeconfig: String,
    server: Value,
    api_arguments: String,
    client: Client,
}

/// Below the range that the kernel hands out, so that no connection takes it before it is bound.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let base = 10_000 + (std::process::id() % 40) as u16 * 500;
    let mut ports = std::iter::repeat_with(|| base + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// With only `PATH` and `environment`, logging to a file in `dir`.
pub fn spawn(
    dir: &Path,
    program: &Path,
    arguments: &str,
    environment: Vec<(&str, String)>,
) -> Child {
    let log =
        File::create(dir.join(program.file_name().unwrap()).with_added_extension("log")).unwrap();
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).envs(environment);
    command
        .current_dir(dir)
        .args(arguments.split_whitespace())
        .stdout(log.try_clone().unwrap())
        .stderr(log);
    command
        .kill_on_drop(true)
        .spawn()
        .unwrap_or_else(|error| panic!("{} must be on PATH: {error}", program.display()))
}

impl ControlPlane {
    pub async fn start() -> Self {
        super::install_crypto();
        let _turn = STARTING.acquire().await.unwrap();
        let dir = tempfile::tempdir().unwrap();
        let [etcd, peer, api] = [(); 3].map(|()| free_port());
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let server = json!({"server": format!("https://127.0.0.1:{api}"), "certificate-authority": dir.path().join("tls.crt")});
        let kubeconfig = kubeconfig(&server, &json!({"token": "dummy"}));
        for (name, content) in [
            ("tls.crt", pair.cert.pem()),
            ("tls.key", pair.signing_key.serialize_pem()),
            ("tokens.csv", "dummy,admin,1,system:masters\n".into()),
            ("kubeconfig", kubeconfig.clone()),
        ] {
            fs::write(dir.path().join(name), content).unwrap();
        }
        let (etcd, peer) = (format!("http://127.0.0.1:{etcd}"), format!("http://127.0.0.1:{peer}"));
        let etcd_arguments = format!(
            "--data-dir etcd --unsafe-no-fsync --heartbeat-interval 500 --election-timeout 2500
             --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        );
        let api_arguments = format!(
            "--etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {api}
             --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv
             --service-account-key-file tls.crt --service-account-signing-key-file tls.key
             --service-account-issuer test --service-cluster-ip-range 10.0.0.0/24 --authorization-mode RBAC
             --endpoint-reconciler-type none --enable-priority-and-fairness=false
             --feature-gates TranslateStreamCloseWebsocketRequests=false
             --disable-admission-plugins ServiceAccount,TaintNodesByCondition"
        );
        let parsed = Kubeconfig::from_yaml(&kubeconfig).unwrap();
        let config =
            Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default()).await.unwrap();
        let client = Client::try_from(config).unwrap();
        let mut cluster =
            Self { processes: Vec::new(), dir, kubeconfig, server, api_arguments, client };
        cluster.run("etcd", &etcd_arguments);
        cluster.start_api_server().await;
        cluster
    }

    pub fn with_scheduler(mut self) -> Self {
        self.run("kube-scheduler", "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false");
        self
    }

    pub fn with_controllers(mut self) -> Self {
        self.run(
            "kube-controller-manager",
            "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false --controllers deployment,replicaset,statefulset,job,disruption",
        );
        self
    }

    pub async fn stop_api_server(&mut self) {
        self.processes.remove(1).kill().await.unwrap();
    }

    pub async fn start_api_server(&mut self) {
        let process =
            spawn(self.dir.path(), "kube-apiserver".as_ref(), &self.api_arguments, Vec::new());
        self.processes.insert(1, process);

        while self.text("/readyz").await != "ok"
            || self.get("/api/v1/namespaces/default").await.is_null()
        {
            self.assert_running();
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    fn run(&mut self, program: &str, arguments: &str) {
        self.adopt(spawn(self.dir.path(), program.as_ref(), arguments, Vec::new()));
    }

    /// Runs and stops with the rest. If it exits early the run fails, instead of passing for slow.
    pub fn adopt(&mut self, process: Child) {
        self.processes.push(process);
    }

    /// Kills the process that was adopted last.
    pub async fn kill_last(&mut self) {
        self.processes.pop().unwrap().kill().await.unwrap();
    }

    pub fn assert_running(&mut self) {
        if self.processes.iter_mut().any(|process| process.try_wait().unwrap().is_some()) {
            self.dir.disable_cleanup(true);
            panic!("a program exited; the logs are in {}", self.dir.path().display());
        }
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let kind =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", kind);
        self.client.request(request.body(body).unwrap()).await
    }

    /// Null if there is no such thing.
    pub async fn get(&self, path: &str) -> Value {
        self.send("GET", path, &Value::Null).await.unwrap_or_default()
    }

    pub async fn text(&self, path: &str) -> String {
        self.client
            .request_text(http::Request::get(path).body(Vec::new()).unwrap())
            .await
            .unwrap_or_default()
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.send("GET", path, &Value::Null).await.unwrap()["items"].as_array().unwrap().clone()
    }

    pub async fn create(&self, path: &str, object: Value) -> Value {
        self.send("POST", path, &object).await.unwrap()
    }

    pub async fn patch(&self, path: &str, change: Value) {
        self.send("PATCH", path, &change).await.unwrap();
    }

    pub async fn delete(&self, path: &str) {
        self.send("DELETE", path, &json!({"gracePeriodSeconds": 0})).await.unwrap();
    }

    /// It must succeed.
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        super::manifests::output_of(self.kubectl_command().args(arguments))
    }

    fn kubectl_command(&self) -> std::process::Command {
        let mut command = std::process::Command::new("kubectl");
        command.current_dir(&self.dir).args(["--kubeconfig", "kubeconfig", "--cache-dir", "cache"]);
        command
    }

    /// Any unknown field or warning fails it.
    pub fn apply(&self, objects: &[Value]) {
        let mut command = self.kubectl_command();
        command.stdin(Stdio::piped()).stdout(Stdio::null()).arg("--warnings-as-errors");
        let mut kubectl =
            command.args("apply --server-side --validate=strict -f -".split(' ')).spawn().unwrap();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        kubectl.stdin.take().unwrap().write_all(list.to_string().as_bytes()).unwrap();
        assert!(kubectl.wait().unwrap().success());
    }

    /// Stands in for a project's own definition, and accepts any content.
    pub async fn define(&self, group: &str, version: &str, kind: &str, plural: &str) {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let scale =
            json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
        let subresources = json!({"status": {}, "scale": scale});
        let spec = json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources}],
        });
        let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
        self.define_as(definition, &format!("/apis/{group}/{version}/{plural}")).await;
    }

    /// Returns once `path` is served.
    pub async fn define_as(&self, definition: Value, path: &str) {
        self.create(DEFINITIONS, definition).await;
        eventually("the definition is served", async || !self.get(path).await.is_null()).await;
    }

    /// A kubeconfig with no more rights than this service account of kube-system.
    pub async fn kubeconfig_of(&self, account: &str) -> String {
        let path = format!("/api/v1/namespaces/kube-system/serviceaccounts/{account}/token");
        let token = self.create(&path, json!({"spec": {}})).await;
        kubeconfig(&self.server, &json!({"token": token["status"]["token"]}))
    }

    /// Each as "reason: message".
    pub async fn events(&self) -> Vec<String> {
        let events = self.list("/api/v1/events?fieldSelector=source=spot-expander").await;
        let text = |event: &Value, key: &str| event[key].as_str().unwrap().to_owned();
        events.iter().map(|event| text(event, "reason") + ": " + &text(event, "message")).collect()
    }

    pub async fn until_event(&self, text: &str) {
        eventually(text, async || self.events().await.iter().any(|event| event.contains(text)))
            .await;
    }

    pub async fn add_node(&self, name: &str, provider_id: &str, cpus: u32) {
        self.add_labelled_node(name, provider_id, cpus, json!({})).await;
    }

    pub async fn add_labelled_node(
        &self,
        name: &str,
        provider_id: &str,
        cpus: u32,
        mut labels: Value,
    ) {
        labels["kubernetes.io/hostname"] = name.into();
        let zone = labels.as_object_mut().unwrap().entry("topology.kubernetes.io/zone");
        zone.or_insert(provider_id.rsplit('/').nth(1).into());
        let room =
            json!({"cpu": cpus.to_string(), "memory": format!("{}Gi", cpus * 2), "pods": "110"});
        let now = jiff::Timestamp::now();
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": provider_id},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
            },
        });
        self.create("/api/v1/nodes", node).await;
    }

    pub async fn add_pods(&self, numbers: std::ops::Range<u32>) {
        for number in numbers {
            let container = json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": "1500m", "memory": "2Gi"}}});
            let pod = json!({"metadata": {"name": format!("work-{number}")}, "spec": {"containers": [container]}});
            self.create("/api/v1/namespaces/default/pods", pod).await;
        }
    }

    /// A `ReplicaSet` whose pods take half of a four-vCPU node each, and have these further fields.
    pub async fn deploy(&self, app: &str, replicas: u32, mut spec: Value) {
        spec["containers"] =
            json!([{"name": "app", "image": "app", "resources": {"requests": {"cpu": "2"}}}]);
        let labels = json!({"app": app});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
        self.create(REPLICA_SETS, json!({"metadata": {"name": app}, "spec": spec})).await;
    }

    pub async fn scale(&self, app: &str, replicas: u32) {
        self.patch(&format!("{REPLICA_SETS}/{app}"), json!({"spec": {"replicas": replicas}})).await;
    }

    pub async fn has_pending_pods(&self) -> bool {
        !self.list("/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName=").await.is_empty()
    }
}
