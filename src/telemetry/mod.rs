//! Logs, metrics, and the health of each API that we call.

mod api_health;
mod logs;
mod metrics;

pub use api_health::{ApiError, ApiHealth, ApiResult, Fault, Problem};
pub use logs::start_logging;
pub use metrics::Metrics;
