//! Failed launches, from `listErrors`. The failed instances themselves are no use, because
//! cluster-autoscaler deletes them within one loop.

use google_cloud_compute_v1::model::InstanceManagedByIgmError;
use google_cloud_compute_v1::model::instance_managed_by_igm_error_instance_action_details::Action;
use spot_expander_core::model::{LaunchFailure, sanitize};
use spot_expander_core::state::classify;

use super::api::Api;
use super::discovery::Address;
use super::groups::GET;
use crate::cloud::Failures;
use crate::telemetry::ApiResult;

/// The list has no order and no filter, so a new error can be on any page.
const MAX_PAGES: usize = 10;

pub async fn list(api: &Api, Address { project, zone, name }: &Address) -> ApiResult<Failures> {
    let (mut failures, mut pages) = (Vec::new(), 0);
    let list = api.managers.list_errors().set_project(project).set_zone(zone);
    let list = list.set_instance_group_manager(name);
    let page = |token| list.clone().set_page_token(token).send();
    api.pages(GET, page, |page| {
        failures.extend(page.items.iter().filter_map(failure));
        pages += 1;
        page.next_page_token.filter(|_| pages < MAX_PAGES)
    })
    .await?;
    Ok(failures)
}

fn failure(entry: &InstanceManagedByIgmError) -> Option<LaunchFailure> {
    let action = entry.instance_action_details.as_ref().and_then(|details| details.action.as_ref());
    if !matches!(
        action,
        None | Some(Action::Creating | Action::CreatingWithoutRetries | Action::Recreating)
    ) {
        return None;
    }
    let error = entry.error.as_ref()?;
    let (code, message) =
        (error.code.as_deref().unwrap_or_default(), error.message.as_deref().unwrap_or_default());
    Some(LaunchFailure {
        at: entry.timestamp.as_ref()?.parse().ok()?,
        message: sanitize(&format!("{code}: {message}")),
        diagnosis: classify::gcp(Some(code), message),
        lingers: false,
    })
}
