//! Each size's vCPUs and memory, from the Resource SKUs API. Its name is no guide to them: a
//! `Standard_DS12_v2` has four vCPUs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Deserialize;
use spot_expander_core::model::{CallOutcome, InstanceType, InstanceTypeInfo, ResourceList};

use super::api::Api;
use crate::cloud::keep;
use crate::cloud::naming::azure::{canonical, machine};
use crate::telemetry::ApiResult;

const ACTION: &str = "Microsoft.Compute/skus/read";

#[derive(Default)]
pub struct Skus(Mutex<Listing>);

#[derive(Default)]
struct Listing {
    sizes: Arc<Sizes>,
    good_until: Option<Instant>,
}

#[derive(Default)]
pub struct Sizes(HashMap<InstanceType, ResourceList>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sku {
    resource_type: Option<String>,
    name: Option<String>,
    #[serde(default)]
    capabilities: Vec<Capability>,
}

#[derive(Deserialize)]
struct Capability {
    name: String,
    value: String,
}

impl Skus {
    pub fn sizes(&self) -> Arc<Sizes> {
        Arc::clone(&self.0.lock().sizes)
    }

    /// A list that can't be read leaves the sizes as they were.
    pub async fn read_if_due(&self, api: &Api, location: &str) {
        if self.0.lock().good_until.is_some_and(|until| Instant::now() < until) {
            return;
        }
        let (read, mut cached) = (read(api, location).await, self.0.lock());
        let lifetime = match read {
            Ok(sizes) => {
                cached.sizes = Arc::new(sizes);
                keep::SIZES
            }
            Err(error) if error.outcome == CallOutcome::Denied => keep::DENIED_SIZES,
            Err(_) => keep::FAILED_LOOKUP,
        };
        cached.good_until = Some(Instant::now() + lifetime);
    }
}

impl Sizes {
    pub fn machine(&self, size: &str) -> InstanceTypeInfo {
        let named = machine(size);
        match self.0.get(&named.instance_type).cloned() {
            Some(capacity) => InstanceTypeInfo { capacity, is_guessed: false, ..named },
            None => named,
        }
    }
}

async fn read(api: &Api, location: &str) -> ApiResult<Sizes> {
    let filter = format!("location eq '{location}'");
    let query = [("api-version", "2021-07-01"), ("$filter", &filter)];
    let skus = api.pages::<Sku>("providers/Microsoft.Compute/skus", &query).await;
    Ok(Sizes(api.check_optional(ACTION, skus)?.iter().filter_map(Sku::size).collect()))
}

impl Sku {
    fn size(&self) -> Option<(InstanceType, ResourceList)> {
        let name = self
            .name
            .as_ref()
            .filter(|_| self.resource_type.as_deref() == Some("virtualMachines"))?;
        let amount = |key| {
            self.capabilities.iter().find(|capability| capability.name == key)?.value.parse().ok()
        };
        // A constrained size, such as E8-2s_v5, offers fewer vCPUs than it is built with.
        let cpus = amount("vCPUsAvailable").or(amount("vCPUs"))?;
        Some((canonical(name).as_str().into(), ResourceList::new(cpus, amount("MemoryGB")?)))
    }
}
