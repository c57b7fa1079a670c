#!/bin/sh
# An example for `phonerack worker --recover`, the last remedy for a phone that does not answer. It has never been run.
# It has 5 min, and gets PHONE_ALIAS, PHONE_SERIAL, PHONE_STATE and ANDROID_SERIAL, so a plain adb reaches that phone.
case $PHONE_STATE in
  boot-looping) timeout 120 adb wait-for-device shell magisk --remove-modules ;;
  absent | offline | unresponsive) uhubctl --action cycle --search "$PHONE_SERIAL" ;;
esac
