"""Sets of points: conversion, checks, rows and blocks."""
