//! How long we wait for an answer. Nothing is retried within a call: its controller's next round asks again.

#![cfg_attr(
    not(all(feature = "aws", feature = "azure", feature = "gcp")),
    allow(dead_code, reason = "each cloud uses a part")
)]

use std::time::Duration;

// Cluster-autoscaler's requests.

/// A request waits for a group's first read. This is under the promised two seconds, with room for the reply.
pub const FIRST_READ: Duration = Duration::from_millis(1700);
/// A slow price list must not use up [`FIRST_READ`].
pub const FIRST_PRICES: Duration = Duration::from_secs(1);

// Kubernetes.

/// We read cluster-autoscaler's pod before we listen, so a slow API server must not hold a restart up.
pub const AUTOSCALER_POD: Duration = Duration::from_secs(1);
/// For cluster-autoscaler's Lease and the ledger, which we can do without. Shutdown waits for the ledger.
pub const KUBE_OPTIONAL: Duration = Duration::from_secs(2);
/// One object or one page. A call that hangs would stall its controller.
pub const KUBE_CALL: Duration = Duration::from_secs(5);
/// Machine objects, which can take several calls.
pub const KUBE_QUERY: Duration = Duration::from_secs(10);
/// Every object of a kind in one reply, which a large cluster is slow to send.
pub const KUBE_LIST: Duration = Duration::from_secs(30);
/// `plan` lists every pod a page at a time, and must end even if that never does.
pub const WHOLE_CLUSTER: Duration = Duration::from_mins(3);

// The clouds.

/// A call that hangs would keep the poller from seeing a failed launch in any group.
pub const AWS_CALL: Duration = Duration::from_secs(5);
/// A list of machines comes with each one's instance view, which Azure is slow to gather.
pub const AZURE_CALL: Duration = Duration::from_secs(10);
/// This includes the wait for a token, which the SDK's own time-out leaves out.
pub const GCP_CALL: Duration = Duration::from_secs(15);
/// Pages of a price list are large, and often come from another region.
pub const PRICE_PAGE: Duration = Duration::from_secs(30);

// Ourselves.

/// A command reads a server's route, perhaps through a port-forward that the kubelet must first open.
pub const ADMIN_CALL: Duration = Duration::from_secs(10);
/// `accept` fails at once while we are out of file descriptors, and would spin.
pub const ACCEPT_RETRY: Duration = Duration::from_secs(1);
/// A disk that hangs must not keep the process from stopping.
pub const LAST_SAVE: Duration = Duration::from_secs(5);
