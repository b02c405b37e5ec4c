//! Gardener's or Cluster API's objects on a control plane, with their controllers played.

use spot_expander_testkit::cloud::{FakeCloud, Group, Kind, Launches, on_demand, spot};
use spot_expander_testkit::control_plane::ControlPlane;
use spot_expander_testkit::machines::{Controllers, Platform};
use spot_expander_testkit::sidecar::{Setup, Sidecar};
use spot_expander_testkit::{eventually, manifests};

pub const STOCKOUT: &str = "operation error EC2: RunInstances, exceeded maximum number of attempts, 3, \
    api error InsufficientInstanceCapacity: none left";
pub const GROUPS: [&str; 4] = ["spot", "twin", "other", "od"];

/// The first two share a pool.
pub fn groups() -> [Group; 4] {
    [
        spot("spot", "m5.large", 'a', 0.03),
        spot("twin", "m5.large", 'a', 0.03),
        spot("other", "c5.large", 'a', 0.05),
        on_demand("od", "m5.large", 0.1),
    ]
}

/// With the publisher's role, and these of deploy/.
pub async fn cluster_with(roles: &[String]) -> ControlPlane {
    let cluster = ControlPlane::start().await;
    let mut objects = manifests::rbac("deploy/kustomize/publisher");
    objects.extend(roles.iter().flat_map(|role| manifests::file(&format!("deploy/{role}.yaml"))));
    cluster.apply(&objects);
    cluster
}

pub async fn setup_on(cluster: &ControlPlane, cloud: &FakeCloud) -> Setup {
    Setup::new(cloud).kubeconfig(&cluster.kubeconfig_of("spot-expander").await)
}

pub fn on_machines(setup: Setup, platform: Platform) -> Setup {
    setup.cloud(platform.flag()).args(&[
        "--machine-kubeconfig",
        "kubeconfig",
        "--machine-namespace",
        "default",
    ])
}

pub struct Fleet {
    pub cluster: ControlPlane,
    pub controllers: Controllers,
    pub aws: FakeCloud,
}

impl Fleet {
    /// Under the role that only reads.
    pub async fn of(platform: Platform, provider: Kind) -> Self {
        let cluster = cluster_with(&[format!("{}/rbac", platform.flag())]).await;
        let controllers = Controllers::new(platform, provider, groups());
        controllers.install(&cluster).await;
        Self { cluster, controllers, aws: FakeCloud::with(groups()).await }
    }

    /// With AWS's prices, whichever the provider is.
    pub async fn setup(&self) -> Setup {
        let setup =
            on_machines(setup_on(&self.cluster, &self.aws).await, self.controllers.platform);
        setup.args(&["--prices-from", "aws"])
    }

    pub async fn started(&self, setup: Setup) -> Sidecar {
        let (sidecar, [spot, .., od]) =
            (setup.start().await, GROUPS.map(|name| self.controllers.id(name)));
        assert_eq!(
            [sidecar.priced(&spot).await, sidecar.priced(&od).await],
            ["spot 0.0300", "on-demand 0.1000"]
        );
        sidecar.until_group(&spot, "verdict", "eligible").await;
        sidecar
    }

    /// Raises `spot` to `replicas`, of which `room` launch.
    pub async fn fail(&mut self, replicas: u64, room: u32, message: &'static str) {
        self.controllers.group("spot").launches =
            Launches::Fail { room, status: "Failed", message };
        self.resize(replicas).await;
    }

    pub async fn resize(&mut self, replicas: u64) {
        self.controllers.resize(&self.cluster, "spot", replicas).await;
        self.controllers.round(&self.cluster).await;
    }

    pub async fn until(&mut self, what: &str, holds: impl AsyncFn(&Self) -> bool) {
        eventually(what, async || {
            self.controllers.round(&self.cluster).await;
            holds(self).await
        })
        .await;
    }
}
