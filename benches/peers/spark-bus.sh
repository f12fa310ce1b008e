#!/usr/bin/env bash
# Starts BusRounds. SPARK_HOME is a Spark 4 installation; SPARK_BASELINE is the Baseline.java that
# drives LiveListenerBus.
set -euo pipefail
here=$(dirname "$0")
jars="${SPARK_HOME:?set SPARK_HOME to a Spark installation}/jars/*"
classes=$(mktemp -d)
trap 'rm -r "$classes"' EXIT
javac -proc:none -nowarn -cp "$jars" -d "$classes" \
  "${SPARK_BASELINE:-$here/../../../shared/spark/Baseline.java}" "$here/BusRounds.java"
SPARK_LOCAL_IP=127.0.0.1 java -Xmx4g --add-opens=java.base/sun.nio.ch=ALL-UNNAMED -cp "$classes:$jars" \
  BusRounds 2>"$classes/log" || { tail "$classes/log" >&2; exit 1; }
