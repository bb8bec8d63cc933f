use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cargo_metadata::{DependencyKind, Package, PackageId};
use semver::Version;

use super::Cargo;
use crate::error::At;
use crate::{Error, Result};

/// A crate on disk that builds a `cdylib`.
#[derive(Debug, Clone)]
pub struct PluginCrate {
    pub(crate) id: PackageId,
    pub(crate) name: String,
    pub(crate) version: Version,
    pub(crate) folder: PathBuf,
    pub(crate) workspace: PathBuf,
}

impl PluginCrate {
    /// The name in its manifest.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The version in its manifest.
    pub fn version(&self) -> &Version {
        &self.version
    }

    /// The folder of its manifest.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Cargo {
    /// Picks a plugin in the workspace around `folder`: the one named `package`, else the one that
    /// holds `folder`, else the only one.
    ///
    /// # Errors
    /// If there is no such crate, or Cargo cannot read the workspace.
    pub fn locate(&self, folder: impl AsRef<Path>, package: Option<&str>) -> Result<PluginCrate> {
        let given = folder.as_ref();
        let mut folder = fs::canonicalize(given).at("open", given)?;
        if folder.ends_with("Cargo.toml") {
            folder.pop();
        }
        if !folder.ancestors().any(|at| at.join("Cargo.toml").exists()) {
            return Err(Error::NoManifest(folder));
        }
        let workspace = self.members(&folder, &format!("read {}", folder.display()))?;
        let package = pick(&workspace.workspace_packages(), &folder, package)?;
        Ok(PluginCrate {
            id: package.id.clone(),
            name: package.name.to_string(),
            version: package.version.clone(),
            folder: folder_of(package).to_owned(),
            workspace: workspace.workspace_root.clone().into(),
        })
    }

    /// The folders of the plugin and of its path dependencies, as far as their manifests parse.
    pub(crate) fn local_crates(&self, plugin: &PluginCrate) -> BTreeSet<PathBuf> {
        let quiet = self.clone().show_output(false);
        let (mut found, mut known) = (BTreeSet::new(), Vec::new());
        let mut pending = vec![plugin.folder.clone()];
        while let Some(folder) = pending.pop() {
            if !found.insert(folder.clone()) {
                continue;
            }
            if !known.iter().any(|package| folder_of(package) == folder)
                && let Ok(workspace) = quiet.members(&folder, "read a dependency")
            {
                known.extend(workspace.packages);
            }
            let paths = known
                .iter()
                .filter(|package| folder_of(package) == folder)
                .flat_map(|package| &package.dependencies)
                .filter(|dependency| dependency.kind != DependencyKind::Development)
                .filter_map(|dependency| dependency.path.clone());
            pending.extend(paths.map(PathBuf::from));
        }
        found
    }
}

fn pick<'a>(members: &[&'a Package], folder: &Path, name: Option<&str>) -> Result<&'a Package> {
    let plugins: Vec<_> = members.iter().copied().filter(|p| is_plugin(p)).collect();
    let names = || plugins.iter().map(|p| p.name.to_string()).collect();
    if plugins.is_empty() {
        return Err(Error::NotAPlugin(match members {
            [only] => only.name.to_string(),
            _ => folder.display().to_string(),
        }));
    }
    if let Some(name) = name {
        return match members.iter().find(|member| member.name == name) {
            Some(member) if is_plugin(member) => Ok(member),
            Some(_) => Err(Error::NotAPlugin(name.into())),
            None => Err(Error::NoSuchCrate {
                name: name.into(),
                plugins: names(),
            }),
        };
    }
    let innermost = plugins
        .iter()
        .filter_map(|plugin| Some((plugin, fs::canonicalize(folder_of(plugin)).ok()?)))
        .filter(|(_, root)| folder.starts_with(root))
        .max_by_key(|(_, root)| root.components().count());
    match (innermost, &plugins[..]) {
        (Some((plugin, _)), _) | (None, [plugin]) => Ok(plugin),
        _ => Err(Error::SeveralPlugins(names())),
    }
}

pub(super) fn is_plugin(package: &Package) -> bool {
    package.targets.iter().any(|target| target.is_cdylib())
}

pub(super) fn folder_of(package: &Package) -> &Path {
    let manifest = package.manifest_path.as_std_path();
    manifest.parent().unwrap_or(manifest)
}
