//! Failed launches, from `listErrors`. The failed instances themselves are no use, because
//! cluster-autoscaler deletes them within one loop.

use google_cloud_compute_v1::model::{
    InstanceManagedByIgmError, instance_managed_by_igm_error_instance_action_details::Action,
};

use super::{api::Api, discovery::Address, groups::GET};
use crate::{
    cloud::CloudError,
    model::{LaunchFailure, plain},
    policy::classify,
};

/// The list has no order and no filter, so a new error can be on any page.
const MOST_PAGES: usize = 10;

pub async fn list(
    api: &Api,
    Address { project, zone, name }: &Address,
) -> Result<Vec<LaunchFailure>, CloudError> {
    let (mut failures, mut pages) = (Vec::new(), 0);
    let list = || {
        api.managers
            .list_errors()
            .set_project(project)
            .set_zone(zone)
            .set_instance_group_manager(name)
    };
    api.pages(
        GET,
        |token| list().set_page_token(token).send(),
        |page| {
            failures.extend(page.items.iter().filter_map(failure));
            pages += 1;
            page.next_page_token.filter(|_| pages < MOST_PAGES)
        },
    )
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
        message: plain(&format!("{code}: {message}")),
        diagnosis: classify::gcp(Some(code), message),
        lingers: false,
    })
}
