//! How long an adapter keeps an answer before it asks again, so that cluster-autoscaler is left its
//! share of each API's rate.

use std::time::Duration;

// Machines.

/// Of a group that is whole and unchanged. A change shows in the group itself, and ends this early.
pub const SETTLED_MACHINES: Duration = Duration::from_mins(5);
/// Of a scale set with a launch under way. It is shorter than Azure's round, so that each round reads them.
pub const UNSETTLED_MACHINES: Duration = Duration::from_secs(4);
/// Neither deallocating a machine nor starting it shows in its scale set.
pub const DEALLOCATING_MACHINES: Duration = Duration::from_secs(25);
/// A scale set's own instance view may be read ten times a minute, by us and cluster-autoscaler together.
pub const SCALE_SET_VIEW: Duration = Duration::from_secs(14);

// What groups launch.

/// A template that no group has named for this long is dropped, so that memory doesn't grow with each version.
pub const UNUSED_TEMPLATE: Duration = Duration::from_hours(1);
/// The instance types that meet a group's requirements. AWS adds types, so even a good answer ages.
pub const MATCHING_TYPES: Duration = Duration::from_hours(6);
/// An EKS managed group's labels and taints, which change without a new template.
pub const NODEGROUP: Duration = Duration::from_mins(10);
/// Azure's list of sizes is large, and changes only with a new size.
pub const SIZES: Duration = Duration::from_hours(24);
/// Cluster API's providers are installed and upgraded while we run.
pub const KINDS: Duration = Duration::from_mins(1);

// Prices.

/// Azure's price list, so that both markets share one read of the whole region.
pub const RETAIL_PRICES: Duration = Duration::from_hours(1);
/// GCP's catalog is itself up to twelve hours old, and spot prices move at most daily.
pub const CATALOG: Duration = Duration::from_hours(6);
/// The pages of a price list that an error has interrupted.
pub const UNFINISHED_LIST: Duration = Duration::from_hours(1);

// Reads that failed, which each round would otherwise repeat.

/// A GCP group has no machine type and no price without its template.
pub const FAILED_TEMPLATE: Duration = Duration::from_secs(30);
/// An AWS group that selects by attributes has no types without them.
pub const FAILED_MATCHING_TYPES: Duration = Duration::from_mins(1);
/// Images, launch configurations and machines' sizes.
pub const FAILED_LOOKUP: Duration = Duration::from_mins(5);
/// Listing Azure's sizes is an optional permission, which a role may never get.
pub const DENIED_SIZES: Duration = Duration::from_hours(1);
