//! The one route that changes anything. It is on a socket in the state folder that only our own
//! user may open, so reaching it takes `kubectl exec`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use spot_expander_core::model::GroupId;
use tokio::net::UnixListener;

use super::mode;
use crate::clock;
use crate::store::Store;

pub const CLEAR: &str = "/clear";

#[derive(Serialize, Deserialize)]
pub struct Cleared {
    pub ended: Vec<String>,
    /// Its pod, if that is another.
    pub leader: Option<String>,
}

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("control.sock")
}

pub fn bind(state_dir: &Path) -> io::Result<UnixListener> {
    let path = path(state_dir);
    // A process that was killed leaves its socket behind, and `bind` would fail on it.
    fs::remove_file(&path).ok();
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub async fn serve(listener: UnixListener, store: Arc<Store>) -> io::Result<()> {
    axum::serve(listener, Router::new().route(CLEAR, post(clear)).with_state(store)).await
}

async fn clear(
    State(store): State<Arc<Store>>,
    Json(group): Json<Option<GroupId>>,
) -> Result<Json<Cleared>, StatusCode> {
    let ended = store.update(|engine| engine.clear(group.as_ref(), clock::now()));
    let ended = ended.ok_or(StatusCode::NOT_FOUND)?.iter().map(ToString::to_string).collect();
    Ok(Json(Cleared { ended, leader: store.read(|engine| mode::view(engine, &[]).leader) }))
}
