//! The Debian package: the static binary, its unit, manual, completions and documents.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Files of the checkout, and where they are installed.
const FILES: [(&str, &str); 6] = [
    (
        "packaging/memlens.service",
        "usr/lib/systemd/system/memlens.service",
    ),
    ("packaging/memlens.default", "etc/default/memlens"),
    (
        "packaging/sys-admin.conf",
        "usr/share/memlens/sys-admin.conf",
    ),
    ("packaging/alerts.yml", "usr/share/memlens/alerts.yml"),
    (
        "packaging/dashboard.json",
        "usr/share/memlens/dashboard.json",
    ),
    (
        "packaging/debian/copyright",
        "usr/share/doc/memlens/copyright",
    ),
];

/// What `write_manuals` leaves, and where it is installed.
const GENERATED: [(&str, &str); 4] = [
    ("memlens.1", "usr/share/man/man1/memlens.1"),
    (
        "memlens.bash",
        "usr/share/bash-completion/completions/memlens",
    ),
    ("memlens.zsh", "usr/share/zsh/vendor-completions/_memlens"),
    (
        "memlens.fish",
        "usr/share/fish/vendor_completions.d/memlens.fish",
    ),
];

/// Packs `binary` with the manuals in `output`, and returns the package's path.
pub fn build(shell: &Shell, binary: &Path, architecture: &str, output: &Path) -> Result<PathBuf> {
    let staging = shell.create_temp_dir()?;
    let root = staging.path();
    let install = |from: &Path, to: &str, mode: u32| -> Result<()> {
        let to = root.join(to);
        shell.write_file(&to, shell.read_binary_file(from)?)?;
        Ok(fs::set_permissions(to, Permissions::from_mode(mode))?)
    };

    install(binary, "usr/bin/memlens", 0o755)?;
    for (from, to) in FILES {
        install(from.as_ref(), to, 0o644)?;
    }
    for (from, to) in GENERATED {
        install(&output.join(from), to, 0o644)?;
    }
    for page in cmd!(shell, "git -C docs ls-files *.md").read()?.lines() {
        let to = format!("usr/share/doc/memlens/{page}");
        install(&Path::new("docs").join(page), &to, 0o644)?;
    }
    for script in ["postinst", "prerm", "postrm"] {
        let from = format!("packaging/debian/{script}.sh");
        install(from.as_ref(), &format!("DEBIAN/{script}"), 0o755)?;
    }
    let maintainer = cmd!(shell, "git log -1 '--format=%cn <%ce>'").read()?;
    let date = cmd!(shell, "git log -1 --format=%cD").read()?;
    let changelog = root.join("usr/share/doc/memlens/changelog");
    shell.write_file(
        &changelog,
        format!(
            "memlens ({VERSION}) unstable; urgency=medium\n\n  * Release {VERSION}.\n\n \
             -- {maintainer}  {date}\n"
        ),
    )?;
    cmd!(
        shell,
        "gzip -9n {changelog} {root}/usr/share/man/man1/memlens.1"
    )
    .run()?;
    let checksums = {
        let _inside = shell.push_dir(root);
        cmd!(shell, "find usr -type f -exec md5sum '{}' +").read()?
    };
    shell.write_file(root.join("DEBIAN/md5sums"), checksums + "\n")?;

    let usage = cmd!(shell, "du -sk --apparent-size {root}").read()?;
    let kibibytes = usage.split('\t').next().unwrap_or_default();
    let control = format!(
        "Package: memlens
Version: {VERSION}
Architecture: {architecture}
Maintainer: {maintainer}
Installed-Size: {kibibytes}
Depends: init-system-helpers (>= 1.54~), passwd
Section: admin
Priority: optional
Description: always-on memory-access profiler
 memlens shows which cache level or memory serves a machine's accesses, how
 long they take, and for which container, function and data.
"
    );
    shell.write_file(root.join("DEBIAN/control"), control)?;
    shell.write_file(root.join("DEBIAN/conffiles"), "/etc/default/memlens\n")?;
    // Directories have whatever mode the builder's umask gave them.
    cmd!(shell, "chmod -R u=rwX,go=rX {root}").run()?;

    let package = output.join(format!("memlens_{VERSION}_{architecture}.deb"));
    cmd!(
        shell,
        "dpkg-deb -Zxz --root-owner-group --build {root} {package}"
    )
    .run()?;
    Ok(package)
}
