//! The two ways to raise a group.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_autoscaling::config::Builder;
use aws_sdk_autoscaling::types::{InstanceCollection, LaunchInstancesError};
use jiff::Timestamp;
use spot_expander_core::handover::{Raise, WriteKind};
use spot_expander_core::model::{CallOutcome, LaunchFailure, Launched, Zone, sanitize};
use spot_expander_core::state::classify;

use super::Aws;
use super::api::fault;
use super::groups::provider_id;
use crate::cloud::Scaler;
use crate::telemetry::ApiResult;

const LAUNCH: &str = "autoscaling:LaunchInstances";
/// The call waits for EC2. With the lag of reads, this is how long a write may stay in doubt.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(10);

#[async_trait]
impl Scaler for Aws {
    async fn raise(&self, raise: &Raise) -> ApiResult<Launched> {
        if let WriteKind::Launch { zone, token } = &raise.kind {
            return self.launch(raise, zone, token).await;
        }
        // AWS has no compare-and-set, so the old size can't be made a condition.
        let call = self.api.autoscaling.set_desired_capacity().honor_cooldown(false);
        let call = call
            .auto_scaling_group_name(raise.group.as_ref())
            .desired_capacity(raise.to.cast_signed());
        self.api
            .check("autoscaling:SetDesiredCapacity", call.send().await)
            .map(|_| Launched::default())
    }
}

impl Aws {
    /// With the default retry strategy, so that what fails to launch is not left asked for.
    async fn launch(&self, raise: &Raise, zone: &Zone, token: &str) -> ApiResult<Launched> {
        let limit = TimeoutConfig::builder().operation_timeout(LAUNCH_TIMEOUT).build();
        let call = (self.api.autoscaling.launch_instances().client_token(token))
            .auto_scaling_group_name(raise.group.as_ref())
            .requested_capacity((raise.to - raise.from).cast_signed())
            .availability_zones(zone.as_ref())
            .customize()
            .config_override(Builder::default().timeout_config(limit));
        let reply = call.send().await.map_err(|error| fault(&error)).and_then(|reply| {
            // EC2's own refusal of our role comes as a launch error.
            let denial = reply
                .errors()
                .iter()
                .find(|error| error.error_code() == Some("UnauthorizedOperation"));
            match denial.filter(|_| reply.instances().is_empty()) {
                Some(error) => {
                    Err((CallOutcome::Denied, error.error_message().unwrap_or_default().into()))
                }
                None => Ok(reply),
            }
        });
        let reply = self.api.health.record_optional(LAUNCH, reply)?;
        let ids = reply.instances().iter().flat_map(InstanceCollection::instance_ids);
        Ok(Launched {
            instances: ids.map(|id| provider_id(zone.as_ref(), id)).collect(),
            failures: reply.errors().iter().map(|error| failure(error, zone)).collect(),
        })
    }
}

fn failure(error: &LaunchInstancesError, zone: &Zone) -> LaunchFailure {
    let (code, message) = (error.error_code(), error.error_message().unwrap_or_default());
    let mut diagnosis = classify::aws(code, message);
    diagnosis.zone = Some(zone.clone());
    diagnosis.instance_type = error.instance_type().map(Into::into).or(diagnosis.instance_type);
    let message = sanitize(&format!("{}: {message}", code.unwrap_or_default()));
    LaunchFailure { at: Timestamp::now(), message, diagnosis, lingers: false }
}
