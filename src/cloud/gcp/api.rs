//! The SDK's clients, and the one place where their errors are read.

use std::sync::Arc;

use google_cloud_billing_v1::client::CloudCatalog;
use google_cloud_compute_v1::client::{
    Advice, InstanceGroupManagers, InstanceTemplates, MachineTypes, RegionInstanceTemplates,
};
use google_cloud_gax::error::Error;
use google_cloud_gax::retry_policy::NeverRetry;
use spot_expander_core::model::CallOutcome;
use tokio::time::timeout;

use crate::cloud::{SetupError, variable, with_causes};
use crate::telemetry::{ApiHealth, ApiResult, Fault};
use crate::timeouts;

/// gcloud's names for these.
const COMPUTE_ENDPOINT: &str = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE";
const BILLING_ENDPOINT: &str = "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING";

pub struct Api {
    pub managers: InstanceGroupManagers,
    pub templates: InstanceTemplates,
    pub regional_templates: RegionInstanceTemplates,
    pub machine_types: MachineTypes,
    pub advice: Advice,
    pub catalog: CloudCatalog,
    pub health: Arc<ApiHealth>,
}

impl Api {
    pub async fn connect(health: Arc<ApiHealth>) -> Result<Self, SetupError> {
        let fault = |error: &dyn std::error::Error| {
            SetupError::Environment(format!("can't set up access to GCP: {}", with_causes(error)))
        };
        let credentials = google_cloud_auth::credentials::Builder::default()
            .build()
            .map_err(|error| fault(&error))?;
        macro_rules! client {
            ($service:ident, $endpoint:expr) => {{
                let mut builder = $service::builder()
                    .with_credentials(credentials.clone())
                    .with_retry_policy(NeverRetry);
                if let Some(url) = variable($endpoint) {
                    builder = builder
                        .with_endpoint(url.trim_end_matches('/').trim_end_matches("/compute/v1"));
                }
                builder.build().await.map_err(|error| fault(&error))?
            }};
        }
        Ok(Self {
            managers: client!(InstanceGroupManagers, COMPUTE_ENDPOINT),
            templates: client!(InstanceTemplates, COMPUTE_ENDPOINT),
            regional_templates: client!(RegionInstanceTemplates, COMPUTE_ENDPOINT),
            machine_types: client!(MachineTypes, COMPUTE_ENDPOINT),
            advice: client!(Advice, COMPUTE_ENDPOINT),
            catalog: client!(CloudCatalog, BILLING_ENDPOINT),
            health,
        })
    }

    pub async fn call<T>(
        &self,
        action: &'static str,
        call: impl Future<Output = Result<T, Error>>,
    ) -> ApiResult<T> {
        let result = match timeout(timeouts::GCP_CALL, Box::pin(call)).await {
            Ok(result) => result.map_err(|error| read(&error)),
            Err(elapsed) => Err(Fault::failed(&elapsed)),
        };
        self.health.record(action, result)
    }

    /// Hands each page to `take`, which returns the token of the next.
    pub async fn pages<P, F: Future<Output = Result<P, Error>>>(
        &self,
        action: &'static str,
        page: impl Fn(String) -> F,
        mut take: impl FnMut(P) -> Option<String>,
    ) -> ApiResult<()> {
        let mut token = Some(String::new());
        while let Some(this) = token {
            token = take(self.call(action, page(this)).await?).filter(|next| !next.is_empty());
        }
        Ok(())
    }
}

/// Throttling is a 403 here, like a denial. Only its text tells them apart.
fn read(error: &Error) -> Fault {
    let payload = error.http_payload().map(|payload| String::from_utf8_lossy(payload).into_owned());
    let message = error.status().map(|status| status.message.clone());
    let message = message.or(payload).unwrap_or_else(|| with_causes(error));
    let words = message.to_lowercase().replace([' ', '_'], "");
    let outcome = match CallOutcome::of_status(error.http_status_code()) {
        CallOutcome::Denied
            if words.contains("ratelimitexceeded") || words.contains("quotaexceeded") =>
        {
            CallOutcome::Throttled
        }
        outcome => outcome,
    };
    Fault { outcome, message }
}
