fn main() {
    // A name of our own, for this crate alone: other crates react to `loom`.
    println!("cargo::rustc-check-cfg=cfg(flintbus_loom)");
    println!("cargo::rustc-cfg=flintbus_loom");
    println!("cargo::rerun-if-changed=build.rs");
}
