//! A stateful cloud on loopback. One [`Account`] is shown in the words of AWS, Azure or GCP. It
//! pages, throttles, denies and lets tokens expire. It doesn't check signatures.

mod aws;
mod azure;
pub mod gcp;
mod group;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, Method, Uri};
use group::merge;
pub use group::{
    Activity, Group, Instance, Launches, Mixed, NO_CAPACITY, Template, mixed, on_demand, spot,
};
use jiff::Timestamp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

const GARBAGE: &str = "<html>\u{1b}[2J";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Aws,
    Azure,
    Gcp,
}

pub const REGION: &str = "us-east-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Deny,
    Throttle,
    /// Every third call is throttled.
    Ration,
    Hang,
    Garble,
    /// The call takes effect, and its reply is lost.
    LoseReply,
    /// `LaunchInstances` takes effect, and its reply has only the token.
    OnlyToken,
    /// `LaunchInstances` takes effect, and answers `IdempotentCallInProgress`.
    InProgress,
}

/// A call of `LaunchInstances` with a new token.
#[derive(Clone, Debug)]
pub struct DirectLaunch {
    pub at: Timestamp,
    pub group: String,
    pub zone: String,
    pub machines: usize,
    token: String,
    reply: String,
}

/// A write of a group's size.
#[derive(Clone, Debug)]
pub struct Resize {
    pub at: Timestamp,
    pub group: String,
    pub from: u32,
    pub to: u32,
    /// By the sidecar, as opposed to cluster-autoscaler or a test.
    pub ours: bool,
}

/// An active capacity reservation for Linux, in the first zone.
pub struct Reservation {
    pub id: &'static str,
    pub instance_type: &'static str,
    /// `open` or `targeted`. One whose id says `block` is a Capacity Block.
    pub criteria: &'static str,
    pub total: u32,
    pub available: u32,
}

pub struct Account {
    pub groups: Vec<Group>,
    /// By type, zone and product.
    pub spot_prices: BTreeMap<(String, String, &'static str), f64>,
    /// By type and operating system.
    pub on_demand_prices: BTreeMap<(String, &'static str), f64>,
    /// By action, or `*` for all.
    pub faults: HashMap<&'static str, Fault>,
    /// On GCP, a zone that answers 503.
    pub unreachable_zone: Option<&'static str>,
    /// The most that a page holds, whatever was asked for.
    pub page: usize,
    /// Every page is preceded by an empty one with a token.
    pub empty_pages: bool,
    pub latency: Duration,
    pub token_life: Duration,
    /// Further rows of the price list, in the cloud's own shape.
    pub price_rows: Vec<serde_json::Value>,
    pub reservations: Vec<Reservation>,
    /// Of the instance types that EC2 describes, each with 4 GiB for a vCPU.
    pub vcpus: HashMap<&'static str, u32>,
    pub launch_delay: Duration,
    /// Whether `LaunchInstances` raises the desired size, which AWS only implies.
    pub launch_raises_size: bool,
    /// Until its reply. Its machines launch when the call arrives.
    pub launch_instances_takes: Duration,
    /// On AWS, our reads of groups and activities are up to this old.
    pub read_lag: Duration,
    /// The groups as they were from each moment on, while reads lag.
    history: VecDeque<(Timestamp, Vec<Group>)>,
    pub calls: Vec<String>,
    pub resizes: Vec<Resize>,
    pub direct_launches: Vec<DirectLaunch>,
    /// Machines that a lowered size took away.
    pub terminated: Vec<String>,
    /// The bodies of the messages in the one SQS queue.
    pub queue: Vec<String>,
    /// How long the call in progress waits for its reply, if not `latency`.
    delay: Option<Duration>,
}

#[derive(Clone)]
pub struct FakeCloud {
    account: Arc<Mutex<Account>>,
    pub address: SocketAddr,
    pub kind: Kind,
}

impl FakeCloud {
    pub async fn with(groups: impl IntoIterator<Item = Group>) -> Self {
        Self::of(Kind::Aws, groups).await
    }

    pub async fn of(kind: Kind, groups: impl IntoIterator<Item = Group>) -> Self {
        let mut account = Account {
            groups: Vec::new(),
            spot_prices: BTreeMap::new(),
            on_demand_prices: BTreeMap::new(),
            faults: HashMap::new(),
            unreachable_zone: None,
            page: 100,
            empty_pages: false,
            latency: Duration::ZERO,
            token_life: Duration::from_hours(1),
            price_rows: Vec::new(),
            reservations: Vec::new(),
            vcpus: HashMap::new(),
            queue: Vec::new(),
            delay: None,
            launch_delay: Duration::from_millis(300),
            launch_raises_size: true,
            launch_instances_takes: Duration::ZERO,
            read_lag: Duration::ZERO,
            history: VecDeque::new(),
            direct_launches: Vec::new(),
            calls: Vec::new(),
            resizes: Vec::new(),
            terminated: Vec::new(),
        };
        groups.into_iter().for_each(|group| account.add(group));
        let account = Arc::new(Mutex::new(account));
        let routes = Router::new().fallback(handle).with_state((kind, Arc::clone(&account)));
        let address = super::serve(routes).await;
        Self { account, address, kind }
    }

    /// The same cloud over TLS, as Azure's token service must be. Returns its URL and certificate.
    pub async fn with_tls(&self) -> (String, String) {
        super::terminate_tls(self.address).await
    }

    /// As cluster-autoscaler names the group.
    pub fn id(&self, name: &str) -> String {
        if self.kind == Kind::Gcp { gcp::id(&self.group(name)) } else { name.to_owned() }
    }

    /// The provider id of the group's nth machine, and the labels of its Node.
    pub fn node(&self, group: &Group, nth: usize) -> (String, serde_json::Value) {
        let machine = &group.instances[nth];
        let (id, zone) = match self.kind {
            Kind::Aws => (machine.provider_id(), machine.zone.clone()),
            Kind::Azure => azure::node(group, nth),
            Kind::Gcp => gcp::node(group, nth),
        };
        let mut labels = group.node_labels();
        labels["topology.kubernetes.io/zone"] = zone.into();
        (id, labels)
    }

    /// A file of application default credentials.
    pub fn google_credentials(&self) -> String {
        gcp::credentials(self.address)
    }

    /// Cluster-autoscaler ignores `AWS_ENDPOINT_URL`, and takes endpoints only from this file.
    pub fn cloud_config(&self) -> String {
        let section = |service| {
            format!(
                "[ServiceOverride \"{service}\"]\nService={service}\nRegion={REGION}\n\
                 URL=http://{}\nSigningRegion={REGION}\n",
                self.address
            )
        };
        ["autoscaling", "ec2", "eks"].map(section).concat()
    }

    /// The proxy is a fence: a call that misses the endpoint ends here too, and is refused.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let url = format!("http://{}", self.address);
        let token = format!("{url}/token");
        let own: &[_] = match self.kind {
            Kind::Aws => &[
                ("AWS_ENDPOINT_URL", url.as_str()),
                ("AWS_REGION", REGION),
                ("AWS_ACCESS_KEY_ID", "dummy"),
                ("AWS_SECRET_ACCESS_KEY", "dummy"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
            ],
            Kind::Azure => &[
                ("AZURE_RESOURCE_MANAGER_ENDPOINT", &url),
                ("AZURE_RETAIL_PRICES_ENDPOINT", &url),
                ("ARM_SUBSCRIPTION_ID", "sub"),
                ("ARM_RESOURCE_GROUP", "rg"),
                ("ARM_USE_MANAGED_IDENTITY_EXTENSION", "true"),
                // These two take the place of the metadata service.
                ("IDENTITY_ENDPOINT", &token),
                ("IDENTITY_HEADER", "dummy"),
            ],
            Kind::Gcp => &[
                ("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", &url),
                ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING", &url),
                ("GOOGLE_APPLICATION_CREDENTIALS", "google.json"),
                ("GOOGLE_CLOUD_PROJECT", "project"),
                ("GCE_METADATA_HOST", &url["http://".len()..]),
            ],
        };
        let fence = [("HTTPS_PROXY", url.as_str()), ("NO_PROXY", "127.0.0.1,localhost")];
        own.iter().chain(&fence).map(|(name, value)| (*name, (*value).to_owned())).collect()
    }

    /// With every launch that is due carried out.
    pub fn account(&self) -> MutexGuard<'_, Account> {
        let mut account = self.account.lock();
        account.advance();
        account
    }

    pub fn group(&self, name: &str) -> MappedMutexGuard<'_, Group> {
        MutexGuard::map(self.account(), |account| account.group(name).unwrap())
    }

    /// As cluster-autoscaler would.
    pub fn resize(&self, name: &str, to: u32) {
        self.account().resize(name, to, false);
    }

    pub fn fault(&self, action: &'static str, fault: Fault) {
        self.account().faults.insert(action, fault);
    }

    /// Each group's desired size, as a refresh of cluster-autoscaler's cache finds it.
    pub fn sizes(&self) -> BTreeMap<String, u32> {
        self.account().groups.iter().map(|group| (group.name.clone(), group.desired)).collect()
    }

    pub fn calls(&self, action: &str) -> usize {
        self.account().calls.iter().filter(|call| *call == action).count()
    }
}

impl Account {
    pub fn add(&mut self, group: Group) {
        if let Some(price) = group.price {
            let instance_type = group.template().instance_type.clone();
            if group.template().spot {
                for zone in &group.zones {
                    self.spot_prices
                        .insert((instance_type.clone(), zone.clone(), "Linux/UNIX"), price);
                }
            } else {
                self.on_demand_prices.insert((instance_type, "Linux"), price);
            }
        }
        self.groups.push(group);
    }

    fn group(&mut self, name: &str) -> Option<&mut Group> {
        self.groups.iter_mut().find(|group| group.name == name)
    }

    fn advance(&mut self) {
        self.groups.iter_mut().for_each(Group::advance);
        self.remember();
    }

    fn remember(&mut self) {
        let now = Timestamp::now();
        while self.history.get(1).is_some_and(|(at, _)| *at < now - self.read_lag) {
            self.history.pop_front();
        }
        if !self.read_lag.is_zero() {
            self.history.push_back((now, self.groups.clone()));
        }
    }

    /// The groups as a read shows them. The clock's last digits stand in for chance.
    fn visible(&self, ours: bool) -> &[Group] {
        let now = Timestamp::now();
        let then =
            now - self.read_lag.mul_f64(f64::from(now.subsec_microsecond() % 100 + 1) / 100.0);
        let earlier = self.history.iter().rfind(|(at, _)| *at <= then).or(self.history.front());
        earlier
            .filter(|_| ours && !self.read_lag.is_zero())
            .map_or(&self.groups, |(_, groups)| groups)
    }

    fn resize(&mut self, name: &str, to: u32, ours: bool) {
        let delay = self.launch_delay;
        let group = self.group(name).unwrap();
        let from = group.desired;
        let terminated = group.resize(to, delay);
        self.terminated.extend(terminated);
        self.resizes.push(Resize { at: Timestamp::now(), group: name.to_owned(), from, to, ours });
        self.remember();
    }

    /// Takes one machine away, and lowers its group's size by it, as cluster-autoscaler does.
    pub fn remove(&mut self, machine: &str) -> Option<()> {
        let group = self
            .groups
            .iter_mut()
            .find(|group| group.instances.iter().any(|instance| instance.id == machine))?;
        group.instances.retain(|instance| instance.id != machine);
        let (name, to) = (group.name.clone(), group.desired - 1);
        self.resize(&name, to, false);
        Some(())
    }

    /// Counts a call, and returns the fault that it meets.
    fn admit(&mut self, action: &str, ours: bool) -> Option<Fault> {
        self.calls.push(action.to_owned());
        let fault = self.faults.get(action).or(self.faults.get("*")).copied().filter(|_| ours);
        if fault == Some(Fault::Ration) {
            let calls = self.calls.iter().filter(|call| *call == action).count();
            return calls.is_multiple_of(3).then_some(Fault::Throttle);
        }
        self.delay = matches!(fault, Some(Fault::Hang | Fault::LoseReply)).then_some(Duration::MAX);
        fault
    }

    fn issue_token(&mut self) -> (String, Timestamp) {
        self.calls.push("token".into());
        let expires = Timestamp::now() + self.token_life;
        (format!("until-{}", expires.as_millisecond()), expires)
    }

    fn accepts(token: &str) -> bool {
        let expiry = token.split_once("until-").and_then(|(_, expiry)| expiry.parse::<i64>().ok());
        expiry.is_some_and(|expiry| Timestamp::now().as_millisecond() < expiry)
    }

    /// One page of `items`, and the token of the next. Odd tokens follow an empty page.
    fn page<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        token: Option<&str>,
        most: usize,
    ) -> (Vec<T>, Option<usize>) {
        let token = token
            .filter(|token| !token.is_empty())
            .map_or(0, |token| token.parse::<usize>().unwrap());
        if self.empty_pages && token.is_multiple_of(2) {
            return (Vec::new(), Some(token + 1));
        }
        let mut rest = items.into_iter().skip(token / 2);
        let page: Vec<_> = rest.by_ref().take(most.min(self.page)).collect();
        let next = rest.next().map(|_| (token / 2 + page.len()) * 2);
        (page, next)
    }
}

/// A query string, or a form.
struct Form(BTreeMap<String, String>);

impl Form {
    fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn list(&self, prefix: &str) -> Vec<&str> {
        (1..=1000).map_while(|index| self.get(&format!("{prefix}.{index}"))).collect()
    }
}

struct Call {
    method: Method,
    path: String,
    query: Form,
    headers: HeaderMap,
    body: String,
}

impl Call {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

type Reply = axum::response::Response;

async fn handle(
    State((kind, account)): State<(Kind, Arc<Mutex<Account>>)>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Reply {
    assert_ne!(method, Method::CONNECT, "a call was aimed at {uri}");
    let query = Form::parse(uri.query().unwrap_or_default());
    let call = Call { method, path: uri.path().to_owned(), query, headers, body };
    let (reply, delay) = {
        let mut account = account.lock();
        account.advance();
        let reply = match kind {
            Kind::Aws => aws::handle(&mut account, &call),
            Kind::Azure => azure::handle(&mut account, &call),
            Kind::Gcp => gcp::handle(&mut account, &call),
        };
        (reply, account.delay.take().unwrap_or(account.latency))
    };
    tokio::time::sleep(delay).await;
    reply
}
