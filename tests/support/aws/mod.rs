//! A stateful AWS on loopback: Auto Scaling, EC2 and Pricing, in the shapes of their service models.
//! It pages, throttles and denies. It doesn't check signatures.

mod autoscaling;
mod ec2;
mod group;
mod pricing;

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
pub use group::*;
use jiff::Timestamp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

pub const REGION: &str = "us-east-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Deny,
    Throttle,
    Hang,
    Garble,
    /// The call takes effect, and its reply is lost.
    LoseReply,
}

#[derive(Clone, Debug)]
pub struct Resize {
    pub at: Timestamp,
    pub group: String,
    pub from: u32,
    pub to: u32,
    /// By the sidecar, as opposed to cluster-autoscaler or a test.
    pub ours: bool,
}

pub struct Account {
    pub groups: Vec<Group>,
    /// By type, zone and product.
    pub spot_prices: BTreeMap<(String, String, &'static str), f64>,
    /// By type and operating system.
    pub on_demand_prices: BTreeMap<(String, &'static str), f64>,
    /// By action, or `*` for all.
    pub faults: HashMap<&'static str, Fault>,
    /// The most that a page holds, whatever was asked for.
    pub page: usize,
    pub launch_delay: Duration,
    pub calls: Vec<String>,
    pub resizes: Vec<Resize>,
    /// Machines that a lowered size took away.
    pub terminated: Vec<String>,
}

#[derive(Clone)]
pub struct FakeAws {
    account: Arc<Mutex<Account>>,
    address: SocketAddr,
}

impl FakeAws {
    pub async fn with(groups: impl IntoIterator<Item = Group>) -> Self {
        let mut account = Account {
            groups: Vec::new(),
            spot_prices: BTreeMap::new(),
            on_demand_prices: BTreeMap::new(),
            faults: HashMap::new(),
            page: 100,
            launch_delay: Duration::from_millis(300),
            calls: Vec::new(),
            resizes: Vec::new(),
            terminated: Vec::new(),
        };
        groups.into_iter().for_each(|group| account.add(group));
        let account = Arc::new(Mutex::new(account));
        let address =
            super::serve(Router::new().route("/", post(handle)).with_state(Arc::clone(&account)))
                .await;
        Self { account, address }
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
        vec![
            ("HTTPS_PROXY", format!("http://{}", self.address)),
            ("NO_PROXY", "127.0.0.1,localhost".into()),
            ("AWS_ENDPOINT_URL", format!("http://{}", self.address)),
            ("AWS_REGION", REGION.into()),
            ("AWS_ACCESS_KEY_ID", "dummy".into()),
            ("AWS_SECRET_ACCESS_KEY", "dummy".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ]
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
    }

    fn resize(&mut self, name: &str, to: u32, ours: bool) {
        let delay = self.launch_delay;
        let group = self.group(name).unwrap();
        let from = group.desired;
        let terminated = group.resize(to, delay);
        self.terminated.extend(terminated);
        self.resizes.push(Resize { at: Timestamp::now(), group: name.to_owned(), from, to, ours });
    }

    /// One page of `items`, and the token of the next.
    fn page<T>(&self, items: Vec<T>, token: Option<&str>, most: usize) -> (Vec<T>, Option<usize>) {
        let start = token.map_or(0, |token| token.parse().unwrap());
        let end = start + most.min(self.page);
        let next = (end < items.len()).then_some(end);
        (items.into_iter().take(end).skip(start).collect(), next)
    }
}

/// The parameters of a query-protocol call.
struct Form(BTreeMap<String, String>);

impl Form {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn list(&self, prefix: &str) -> Vec<&str> {
        (1..=1000).map_while(|index| self.get(&format!("{prefix}.{index}"))).collect()
    }
}

/// An error code and its message.
type Refusal = (&'static str, String);

async fn handle(
    State(account): State<Arc<Mutex<Account>>>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let form = Form(form_urlencoded::parse(body.as_bytes()).into_owned().collect());
    let action = form.get("Action").unwrap_or("GetProducts");
    let ours = headers["user-agent"].to_str().unwrap().contains("aws-sdk-rust");
    let (service, denied, throttled) = match form.get("Version") {
        Some("2011-01-01") => (Service::AutoScaling, "AccessDenied", "Throttling"),
        Some(_) => (Service::Ec2, "UnauthorizedOperation", "RequestLimitExceeded"),
        None => (Service::Pricing, "AccessDeniedException", "ThrottlingException"),
    };
    let (fault, result) = {
        let mut account = account.lock();
        account.advance();
        account.calls.push(action.to_owned());
        let fault =
            account.faults.get(action).or(account.faults.get("*")).copied().filter(|_| ours);
        let result = match (fault, service) {
            (Some(Fault::Deny), _) => Err((denied, format!("not authorized to perform {action}"))),
            (Some(Fault::Throttle), _) => Err((throttled, "Rate exceeded".into())),
            (Some(Fault::Garble | Fault::Hang), _) => Ok("<html>\u{1b}[2J".into()),
            (_, Service::AutoScaling) => autoscaling::call(&mut account, action, &form, ours),
            (_, Service::Ec2) => ec2::call(&account, action, &form),
            (_, Service::Pricing) => Ok(pricing::get_products(&account, &body)),
        };
        (fault, result)
    };
    if matches!(fault, Some(Fault::Hang | Fault::LoseReply)) {
        std::future::pending::<()>().await;
    }
    result.map_or_else(|refusal| service.refuse(refusal), |body| (StatusCode::OK, body))
}

#[derive(Clone, Copy)]
enum Service {
    AutoScaling,
    Ec2,
    Pricing,
}

impl Service {
    fn refuse(self, (code, message): Refusal) -> (StatusCode, String) {
        let error = tag("Error", text("Code", code) + &text("Message", &message));
        let status = match code {
            "AccessDenied" | "UnauthorizedOperation" => StatusCode::FORBIDDEN,
            "RequestLimitExceeded" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        let body = match self {
            Self::AutoScaling => tag("ErrorResponse", error),
            Self::Ec2 => tag("Response", tag("Errors", error)),
            Self::Pricing => serde_json::json!({"__type": code, "Message": message}).to_string(),
        };
        (status, body)
    }
}

fn tag(name: &str, xml: impl AsRef<str>) -> String {
    format!("<{name}>{}</{name}>", xml.as_ref())
}

#[expect(clippy::needless_pass_by_value, reason = "takes numbers and strings alike")]
fn text(name: &str, value: impl ToString) -> String {
    tag(name, value.to_string().replace('&', "&amp;").replace('<', "&lt;"))
}

fn optional(name: &str, value: Option<impl ToString>) -> String {
    value.map(|value| text(name, value)).unwrap_or_default()
}

fn list(name: &str, item: &str, items: impl IntoIterator<Item: AsRef<str>>) -> String {
    tag(name, items.into_iter().map(|xml| tag(item, xml)).collect::<String>())
}
