//! The built binary, serving on loopback.

use std::fs::{
    File, {self},
};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::cloud::FakeCloud;
use super::eventually;
use super::request::{Client, Request};
use super::streams::Container;

/// With nothing of the test's own environment, so no real credential or cluster can be found.
pub fn command() -> Command {
    command_of(&built())
}

fn built() -> PathBuf {
    std::env::var_os("CARGO_BIN_EXE_spot-expander").unwrap().into()
}

fn command_of(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

pub fn text(output: &[u8]) -> &str {
    str::from_utf8(output).unwrap()
}

pub async fn outcome(command: Command) -> (bool, String) {
    let output = tokio::process::Command::from(command).output().await.unwrap();
    let printed = text(&output.stdout).to_owned() + text(&output.stderr);
    println!("{printed}");
    (output.status.success(), printed.split_whitespace().collect::<Vec<_>>().join(" "))
}

pub struct Setup {
    pub dir: TempDir,
    pub binary: PathBuf,
    environment: Vec<(String, String)>,
    arguments: Vec<String>,
}

impl Setup {
    pub fn new(cloud: &FakeCloud) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let environment =
            cloud.environment().into_iter().map(|(name, value)| (name.into(), value)).collect();
        let setup = Self { dir, binary: built(), environment, arguments: Vec::new() };
        setup
            .file("google.json", &cloud.google_credentials())
            .cloud(&format!("{:?}", cloud.kind).to_lowercase())
    }

    /// Another `--cloud`, with the fake's variables still set.
    pub fn cloud(mut self, name: &str) -> Self {
        self.arguments.splice(..self.arguments.len().min(2), ["--cloud".into(), name.into()]);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.environment.retain(|(set, _)| *set != name);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(ToString::to_string));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn file(self, name: &str, content: &str) -> Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn kubeconfig(self, content: &str) -> Self {
        self.file("kubeconfig", content).args(&["--kubeconfig", "kubeconfig"])
    }

    pub fn config(self, yaml: &str) -> Self {
        self.file("config.yaml", yaml).args(&["--config", "config.yaml"])
    }

    /// With the same variables and folder, as under `kubectl exec`.
    pub fn beside(&self) -> Command {
        let mut command = command_of(&self.binary);
        command
            .current_dir(&self.dir)
            .env("SPOT_EXPANDER_STATE_DIR", ".")
            .envs(self.environment.clone());
        command
    }

    fn command(&self, listen: &str) -> Command {
        let mut command = self.beside();
        command.args(["serve", "--log-format", "json"]);
        command.args(["--listen", listen, "--admin-listen", "127.0.0.1:0"]).args(&self.arguments);
        command
    }

    /// Runs a subcommand with the server's arguments. Returns whether it succeeded, and its output
    /// with runs of white space closed up.
    pub async fn run(&self, subcommand: &[&str]) -> (bool, String) {
        let mut command = self.beside();
        command.args(subcommand).args(&self.arguments);
        outcome(command).await
    }

    /// For a start that must fail.
    pub fn output(self) -> Output {
        self.command("127.0.0.1:0").output().unwrap()
    }

    pub async fn start(self) -> Sidecar {
        let (child, address, admin) = self.spawn("127.0.0.1:0").await;
        let client = Client::new(address, &fs::read(self.path("ca.crt")).unwrap_or_default());
        Sidecar { setup: self, child, address, admin, client }
    }

    async fn spawn(&self, listen: &str) -> (Child, SocketAddr, SocketAddr) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let earlier = self.logs().len();
        let mut child = self.command(listen).stderr(log).spawn().unwrap();
        let listening =
            || self.logs().into_iter().skip(earlier).find(|line| line["message"] == "listening");
        eventually("the sidecar listens", async || {
            assert_eq!(child.try_wait().unwrap(), None, "{}", self.log());
            listening().is_some()
        })
        .await;
        // With --publish there is no gRPC.
        let address = |name: &str| {
            listening().unwrap()[name].as_str().unwrap_or("127.0.0.1:0").parse().unwrap()
        };
        (child, address("grpc"), address("admin"))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn logs(&self) -> Vec<Value> {
        self.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

pub struct Sidecar {
    pub setup: Setup,
    pub child: Child,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub client: Client,
}

impl Sidecar {
    pub async fn on(cloud: &FakeCloud) -> Self {
        Setup::new(cloud).start().await
    }

    pub async fn ask(&self, request: &Request) -> Vec<String> {
        self.client.best_options(request.encode()).await.unwrap()
    }

    /// Asks again while the pods are held, as cluster-autoscaler's next loops would.
    pub async fn pick(&self, request: &Request) -> Vec<String> {
        let mut reply = Vec::new();
        eventually("the hold ends", async || {
            reply = self.ask(request).await;
            !reply.is_empty()
        })
        .await;
        reply
    }

    pub async fn may_launch(&self) -> bool {
        self.json("/v1/groups").await["handover"]["rule"] == "launches"
    }

    pub async fn get(&self, path: &str) -> String {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let response = client.get(format!("http://{}{path}", self.admin)).send().await.unwrap();
        response.error_for_status().unwrap().text().await.unwrap()
    }

    pub async fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).await).unwrap()
    }

    /// Null until the group is known.
    pub async fn group(&self, id: &str) -> Value {
        let page = self.json("/v1/groups").await;
        page["groups"]
            .as_array()
            .unwrap()
            .iter()
            .find(|group| group["id"] == id)
            .cloned()
            .unwrap_or_default()
    }

    pub async fn until_group(&self, id: &str, key: &str, value: impl Into<Value>) {
        let value = value.into();
        eventually(&format!("{id} has {key} {value}"), async || self.group(id).await[key] == value)
            .await;
    }

    /// The purchase type and the price to four places, once it has been quoted.
    pub async fn priced(&self, id: &str) -> String {
        self.until_group(id, "price_basis", "quoted").await;
        let group = self.group(id).await;
        format!("{} {:.4}", group["purchase"].as_str().unwrap(), group["price"].as_f64().unwrap())
    }

    pub async fn until_logged(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), async || self.setup.log().contains(text))
            .await;
    }

    /// A series by its name and labels, without the prefix.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let prefix = format!("spot_expander_{series} ");
        self.get("/metrics").await.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    pub async fn until_metric(&self, series: &str, value: f64) {
        eventually(&format!("{series} is {value}"), async || {
            self.metric(series).await == Some(value)
        })
        .await;
    }

    /// A subcommand that talks to this server.
    pub async fn exec(&self, arguments: &[&str]) -> (bool, String) {
        let mut command = self.setup.beside();
        command.env("SPOT_EXPANDER_ADMIN_LISTEN", self.admin.to_string()).args(arguments);
        outcome(command).await
    }

    /// As a kubelet would reach it. In a pod, `doctor` has the server's arguments as variables.
    pub fn container(&self) -> Container {
        let (beside, flags) = (self.setup.beside(), self.setup.arguments.clone());
        let command = move |arguments: &[String]| {
            let mut command = command_of(beside.get_program().as_ref());
            command.current_dir(beside.get_current_dir().unwrap()).args(arguments);
            command.envs(beside.get_envs().filter_map(|(name, value)| Some((name, value?))));
            command.args(flags.iter().filter(|_| arguments[0] == "doctor"));
            command
        };
        Container { admin: self.admin, command: Arc::new(command) }
    }

    /// A figure of /proc/PID/status, such as `VmRSS`, in MiB.
    pub fn memory(&self, name: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// `kill -9`, then a new process on the same address and state.
    pub async fn restart(&mut self) {
        self.kill();
        (self.child, _, self.admin) = self.setup.spawn(&self.address.to_string()).await;
    }

    pub async fn terminate(&mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        eventually("the sidecar exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.setup.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "the sidecar's log ends:\n{}",
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
    }
}
