//! A scale set's fields.

use azure_mgmt_compute::models::{EvictionPolicy, Priority, VirtualMachineScaleSet as ScaleSet};
use spot_expander_core::model::Zone;

pub fn name(set: &ScaleSet) -> &str {
    set.resource.name.as_deref().unwrap_or_default()
}

pub fn location(set: &ScaleSet) -> String {
    set.resource.location.to_lowercase().replace(' ', "")
}

pub fn tag<'a>(set: &'a ScaleSet, key: &str) -> Option<&'a str> {
    set.resource.tags.as_ref()?.get(key)?.as_str()
}

pub fn capacity(set: &ScaleSet) -> u32 {
    set.sku.as_ref().and_then(|sku| sku.capacity?.try_into().ok()).unwrap_or(0)
}

pub fn provisioning_state(set: &ScaleSet) -> Option<&str> {
    set.properties.as_ref()?.provisioning_state.as_deref()
}

/// Whether an evicted machine stays in it, which is the default outside AKS.
pub fn deallocates(set: &ScaleSet) -> bool {
    let profile = set.properties.as_ref().and_then(|all| all.virtual_machine_profile.as_ref());
    profile.is_some_and(|profile| {
        matches!(profile.priority, Some(Priority::Spot | Priority::Low))
            && profile.eviction_policy != Some(EvictionPolicy::Delete)
    })
}

/// As Kubernetes labels it: `eastus-1`.
pub fn zone(location: &str, number: &str) -> Zone {
    format!("{location}-{number}").as_str().into()
}
