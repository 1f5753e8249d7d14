#!/usr/bin/env bash
# Packs what is built into target/package. Usage: package.sh [extension] [relay] [source]
. "$(dirname "$0")/common.sh"
choose_postgres
cd "$ROOT"
umask 022

packages=${PACKAGE_DIR:-$TARGET/package}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$packages" "$work/debian"
# dpkg-shlibdeps insists on this file, though it needs nothing from it.
touch "$work/debian/control"

# Usage: deb NAME TEMPLATE BINARY, once the package's files are under $work/NAME.
deb() {
    local tree=$work/$1 libraries
    install -D -m 644 LICENSE "$tree/usr/share/doc/$1/copyright"
    cp -r README.md docs "$tree/usr/share/doc/$1"
    mkdir -p "$tree/DEBIAN"
    strip --strip-debug "$tree/$3"
    # The extension's undefined symbols are the server's, and not worth a warning each.
    libraries=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O "$tree/$3" | sed 's/^shlibs:Depends=//')
    sed -e "s/@PG@/$PG/; s/@VERSION@/$VERSION/; s/@LIBRARIES@/$libraries/" \
        -e "s/@ARCHITECTURE@/$(dpkg --print-architecture)/; s/@SIZE@/$(du -sk "$tree" | cut -f1)/" \
        "pgrx-config/packaging/$2.control" >"$tree/DEBIAN/control"
    dpkg-deb --root-owner-group -z2 --build "$tree" "$packages"
}

pack_extension() {
    local name=postgresql-$PG-wal2cdc
    PG_CONFIG=$PG_CONFIG DESTDIR=$work/$name \
        pgrx-config/install.sh "/usr/lib/postgresql/$PG/lib" "/usr/share/postgresql/$PG" >/dev/null
    deb "$name" extension "usr/lib/postgresql/$PG/lib/wal2cdc.so"
}

pack_relay() {
    local tree=$work/wal2cdc-relay files=pgrx-config/packaging/relay
    install -D "$TARGET/release/wal2cdc-relay" "$tree/usr/bin/wal2cdc-relay"
    install -D -m 644 -t "$tree/lib/systemd/system" "$files/wal2cdc-relay.service"
    install -D -m 644 -t "$tree/usr/share/wal2cdc-relay" "$files/alerts.yml"
    install -D -m 600 -t "$tree/etc/wal2cdc" "$files/relay.env"
    install -D -t "$tree/DEBIAN" "$files/postinst" "$files/prerm"
    echo /etc/wal2cdc/relay.env >"$tree/DEBIAN/conffiles"
    deb wal2cdc-relay relay usr/bin/wal2cdc-relay
}

pack_source() {
    [ -e .git ] || die "the source archive is made from the last commit, and this is not a git checkout."
    sed "s/@VERSION@/$VERSION/" pgrx-config/packaging/META.json >"$work/META.json"
    git archive --prefix="wal2cdc-$VERSION/" --add-file="$work/META.json" -o "$packages/wal2cdc-$VERSION.zip" HEAD
    echo "Wrote $packages/wal2cdc-$VERSION.zip"
}

for what; do "pack_$what"; done
