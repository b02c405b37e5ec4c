//! etcd, kube-apiserver and kube-scheduler on loopback. There is no controller manager and no
//! kubelet: a node is a Node object that says it is Ready.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::Path,
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Namespace, Node, Pod},
};
use kube::{
    Api, Client, Config, Resource,
    api::{ListParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    sync::Semaphore,
};

use crate::support::cluster::kubeconfig;

pub const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kube-scheduler"];

/// An API server is busy while it starts, and would disturb the runs that are being timed.
static STARTING: Semaphore = Semaphore::const_new(1);

pub struct ControlPlane {
    processes: Vec<Child>,
    pub dir: TempDir,
    pub kubeconfig: String,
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
    command.kill_on_drop(true).spawn().unwrap()
}

impl ControlPlane {
    pub async fn start() -> Self {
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
        let start = |program: &str, arguments: &str| {
            spawn(dir.path(), program.as_ref(), arguments, Vec::new())
        };
        let mut processes = vec![
            start("etcd", &format!(
                "--data-dir etcd --unsafe-no-fsync --heartbeat-interval 500 --election-timeout 2500
                 --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}
                 --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
            )),
            start("kube-apiserver", &format!(
                "--etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {api}
                 --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv
                 --service-account-key-file tls.crt --service-account-signing-key-file tls.key
                 --service-account-issuer test --service-cluster-ip-range 10.0.0.0/24
                 --endpoint-reconciler-type none --enable-priority-and-fairness=false
                 --disable-admission-plugins ServiceAccount,TaintNodesByCondition"
            )),
        ];
        let parsed = Kubeconfig::from_yaml(&kubeconfig).unwrap();
        let config =
            Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default()).await.unwrap();
        let client = Client::try_from(config).unwrap();
        let namespaces = Api::<Namespace>::all(client.clone());
        while namespaces.get("default").await.is_err()
            || namespaces.get("kube-system").await.is_err()
        {
            for (process, name) in processes.iter_mut().zip(PROGRAMS) {
                let log = || fs::read_to_string(dir.path().join(format!("{name}.log"))).unwrap();
                assert!(process.try_wait().unwrap().is_none(), "{name} exited:\n{}", log());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        processes.push(start(
            "kube-scheduler",
            "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false",
        ));
        Self { processes, dir, kubeconfig, client }
    }

    /// Runs and stops with the rest. If it exits early the run fails, instead of passing for slow.
    pub fn adopt(&mut self, process: Child) {
        self.processes.push(process);
    }

    pub fn assert_running(&mut self) {
        if self.processes.iter_mut().any(|process| process.try_wait().unwrap().is_some()) {
            self.dir.disable_cleanup(true);
            panic!("a program exited; the logs are in {}", self.dir.path().display());
        }
    }

    pub async fn create<K>(&self, namespace: &str, object: Value)
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + std::fmt::Debug
            + Serialize
            + DeserializeOwned,
    {
        let api = Api::<K>::namespaced(self.client.clone(), namespace);
        api.create(&PostParams::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
    }

    pub async fn add_node(&self, name: &str, provider_id: &str, cpus: u32) {
        let room =
            json!({"cpu": cpus.to_string(), "memory": format!("{}Gi", cpus * 2), "pods": "110"});
        let now = jiff::Timestamp::now();
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "spec": {"providerID": provider_id},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
            },
        });
        let nodes = Api::<Node>::all(self.client.clone());
        nodes.create(&PostParams::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    }

    pub async fn add_pods(&self, numbers: std::ops::Range<u32>) {
        for number in numbers {
            let container = json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": "1500m", "memory": "2Gi"}}});
            let pod = json!({"metadata": {"name": format!("work-{number}")}, "spec": {"containers": [container]}});
            self.create::<Pod>("default", pod).await;
        }
    }

    pub async fn has_pending_pods(&self) -> bool {
        let unbound = ListParams::default().fields("spec.nodeName=");
        !Api::<Pod>::namespaced(self.client.clone(), "default")
            .list(&unbound)
            .await
            .unwrap()
            .items
            .is_empty()
    }
}
