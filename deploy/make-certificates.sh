#!/bin/sh
# Makes one cluster's certificates, and the Dask settings that require them.
#
#   make-certificates.sh FOLDER [MOUNT]
#
# MOUNT is where the cluster's processes will see the new FOLDER, if not at the same path.
set -eu
umask 077

mkdir "${1:?usage: make-certificates.sh FOLDER [MOUNT]}"
cd "$1"
mount=${2:-$PWD}

new_certificate() {
    openssl req -x509 -days 365 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 "$@"
}
new_certificate -subj "/CN=scalable-pot authority" -keyout ca.key -out ca.crt
new_certificate -subj "/CN=scalable-pot" -keyout tls.key -out tls.crt \
    -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE
rm ca.key # Nobody can now sign a second way in.

cat > dask.yaml <<EOF
distributed:
  comm:
    default-scheme: tls
    require-encryption: true
    tls:
      ca-file: "$mount/ca.crt"
      scheduler: {cert: "$mount/tls.crt", key: "$mount/tls.key"}
      worker: {cert: "$mount/tls.crt", key: "$mount/tls.key"}
      client: {cert: "$mount/tls.crt", key: "$mount/tls.key"}
EOF
